// Streams, memory and graphs, over the CUDA runtime.
#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/cuda/common.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/gpu.h"

namespace fastnmt::cuda {

static void launch(const Queue& queue, GruCall call) {
  check(cudaGetDevice(&call.device));
  if (const char* error = fastnmt_cuda_gru(&call, queue.stream)) throw std::runtime_error(error);
}

namespace {

// Destroying a cuBLAS handle waits for the whole device, which spoils any thread's capture.
std::mutex capturing;

// The runtime can return to a device only by opening it, which takes memory there. The driver can
// return to whatever the thread had.
struct Contexts {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  int (*get)(void**) = reinterpret_cast<decltype(get)>(dlsym(driver, "cuCtxGetCurrent"));
  int (*set)(void*) = reinterpret_cast<decltype(set)>(dlsym(driver, "cuCtxSetCurrent"));
};

class Stream final : public Gpu {
 public:
  explicit Stream(int device) : device_(device) {
    int count = 0;
    check(cudaGetDeviceCount(&count));
    if (device >= count) throw std::runtime_error("CUDA sees only " + std::to_string(count));
    check(cudaGetDeviceProperties(&properties_, device));
    if (properties_.major < 8)
      throw std::runtime_error(std::string(name()) + " is below compute capability 8.0");
    if (!contexts_.get || !contexts_.set) throw std::runtime_error("libcuda.so.1 is missing");
    void* previous = enter();
    const cudaError_t error = cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    leave(previous);
    check(error);
  }

  // After a fault every call fails, and there is nothing to do about it.
  ~Stream() override {
    const std::lock_guard<std::mutex> lock(capturing);
    void* previous = nullptr;
    contexts_.get(&previous);
    cudaSetDevice(device_);
    cudaStreamSynchronize(stream_);
    for (const cudaGraphExec_t graph : graphs_) cudaGraphExecDestroy(graph);
    cublas_.reset();
    for (void* memory : on_device_) cudaFree(memory);
    for (void* memory : on_host_) cudaFreeHost(memory);
    cudaStreamDestroy(stream_);
    cudaGetLastError();
    leave(previous);
  }

  const char* name() const override { return properties_.name; }

  void* enter() override {
    void* previous = nullptr;
    contexts_.get(&previous);
    check(cudaSetDevice(device_));
    return previous;
  }

  void leave(void* previous) noexcept override { contexts_.set(previous); }

  size_t free_bytes() override {
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total));
    return free;
  }

  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    const cudaError_t error = cudaMalloc(&memory, bytes);
    return keep(error, memory, on_device_);
  }

  void* allocate_on_host(size_t bytes) override {
    void* memory = nullptr;
    const cudaError_t error = cudaHostAlloc(&memory, bytes, cudaHostAllocMapped);
    return keep(error, memory, on_host_);
  }

  void release(void* memory) override {
    wait();
    on_device_.erase(std::find(on_device_.begin(), on_device_.end(), memory));
    check(cudaFree(memory));
  }

  void start_cublas(void* workspace, size_t bytes) override {
    cublas_ = std::make_unique<Cublas>();
    cublas_->bind(stream_, workspace, bytes);
  }

  bool holds_gru(int size) const override {
    return properties_.cooperativeLaunch && size <= kLargestPersistentGru &&
           parts(size, kWarps) <= properties_.multiProcessorCount;
  }

  void upload(void* to, const void* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_));
  }

  void run(const Call& call) override {
    const Queue queue{stream_, cublas_.get()};
    std::visit([&](const auto& arguments) { launch(queue, arguments); }, call);
  }

  void replay(int graph) override { check(cudaGraphLaunch(graphs_[graph], stream_)); }

  int capture(const std::function<void()>& queue) override {
    const std::lock_guard<std::mutex> lock(capturing);
    // Relaxed, so that cuBLAS may set itself up for a new shape.
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    cudaGraph_t graph = nullptr;
    try {
      queue();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check(cudaStreamEndCapture(stream_, &graph));
    cudaGraphExec_t ready = nullptr;
    const cudaError_t error = cudaGraphInstantiateWithFlags(&ready, graph, 0);
    cudaGraphDestroy(graph);
    check(error);
    graphs_.push_back(ready);
    check(cudaGraphUpload(ready, stream_));  // Its first launch would, otherwise.
    return int(graphs_.size()) - 1;
  }

  void wait() override { check(cudaStreamSynchronize(stream_)); }

 private:
  static void* keep(cudaError_t error, void* memory, std::vector<void*>& owned) {
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(error);
    owned.push_back(memory);
    return memory;
  }

  const int device_;
  const Contexts contexts_;
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  std::unique_ptr<Cublas> cublas_;
  std::vector<void*> on_device_, on_host_;
  std::vector<cudaGraphExec_t> graphs_;
};

}  // namespace
}  // namespace fastnmt::cuda

fastnmt::cuda::Gpu* fastnmt_cuda_open(int interface, int device) {
  using namespace fastnmt::cuda;
  return interface == kInterface ? new Stream(device) : nullptr;
}
