#include "csrc/engine/cuda/stream.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

namespace fastnmt::cuda {
namespace {

constexpr size_t kCublasWorkspace = 32 << 20;  // What NVIDIA advises for the H100.

bool launches_block() {
  const char* setting = std::getenv("CUDA_LAUNCH_BLOCKING");
  return setting && std::string_view(setting) == "1";
}

}  // namespace

Stream::Stream(const Address& address)
    : device_(address.device), process_(getpid()), blocking_(launches_block()) {
  // It stays loaded, as the CUDA runtime inside it expects.
  void* library = dlopen(address.library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail<DeviceError>("cannot load the CUDA module: ", dlerror());
  if (void* entry = dlsym(library, "fastnmt_cuda_open")) {
    const auto open = reinterpret_cast<decltype(&fastnmt_cuda_open)>(entry);
    gpu_.reset(attempt("opening the GPU", [&] { return open(kInterface, device_); }));
  }
  if (!gpu_) fail<DeviceError>(address.library, " is from another version; build it again");
}

Stream::~Stream() {
  if (process_ != getpid()) static_cast<void>(gpu_.release());
}

Stream::Visit::Visit(Stream& stream)
    : gpu_(*stream.gpu_),
      previous_(stream.attempt("choosing the GPU", [&] { return gpu_.enter(); })) {}

void Stream::refuse_after_fork() const {
  if (process_ != getpid())
    fail<DeviceError>("CUDA does not survive a fork; start the process with 'spawn'");
}

void Stream::limit_memory(double share) {
  budget_ =
      size_t(share * double(attempt("asking for memory", [&] { return gpu_->free_bytes(); })));
}

void* Stream::allocate_bytes(size_t bytes) {
  void* memory =
      bytes > budget_ ? nullptr : attempt("an allocation", [&] { return gpu_->allocate(bytes); });
  if (!memory) fail<OutOfMemory>("cuda:", device_, " has too little free memory for the model");
  budget_ -= bytes;
  return memory;
}

void* Stream::allocate_host_bytes(size_t bytes) {
  void* memory = attempt("an allocation", [&] { return gpu_->allocate_on_host(bytes); });
  if (!memory) fail<OutOfMemory>("the host has too little memory to pin for cuda:", device_);
  return memory;
}

void Stream::release(void* memory) {
  attempt("freeing memory", [&] { gpu_->release(memory); });
}

void Stream::start_cublas() {
  void* workspace = allocate_bytes(kCublasWorkspace);
  attempt("starting cuBLAS", [&] { gpu_->start_cublas(workspace, kCublasWorkspace); });
}

void Stream::run(const std::string& operation, const Call& call) {
  attempt(operation, [&] {
    gpu_->run(call);
    if (blocking_) gpu_->wait();
  });
  if (const Product* product = std::get_if<Product>(&call))
    multiply_adds += int64_t{product->rows} * product->weight.rows * product->weight.columns;
}

int Stream::capture(const std::function<void()>& queue) {
  return attempt("capturing a step", [&] { return gpu_->capture(queue); });
}

void Stream::replay(int graph) {
  attempt("launching a step", [&] { gpu_->replay(graph); });
}

void Stream::wait(const char* what) {
  attempt(what, [&] { gpu_->wait(); });
}

}  // namespace fastnmt::cuda
