// The shim's devices, memory, streams and graphs. See cuda_runtime.h.
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda_runtime.h"

// What tests set, and what they count.
extern "C" {
int shim_multiprocessors = 132;
int shim_megabytes = 80 * 1024;
// Unless 0, the launch of this number from now is refused, or its kernel faults.
int shim_refuse_launch = 0, shim_fault_in_kernel = 0;
int shim_devices_opened = 0, shim_megabytes_used = 0;  // The first has a bit for each.
int shim_allocations = 0, shim_launches = 0, shim_cooperative_launches = 0, shim_replays = 0;
int shim_waits = 0;
}

// As in the driver, a thread starts with none. Here it is a device's number, plus one.
static thread_local intptr_t context = 0;

extern "C" int cuCtxGetCurrent(intptr_t* current) { return *current = context, 0; }
extern "C" int cuCtxSetCurrent(intptr_t current) { return context = current, 0; }

namespace shim {

struct Graph {
  std::vector<Work> work;
};

struct Stream {
  intptr_t context;
  Graph queued;
  Graph* captured = nullptr;
};

size_t cooperative_shared_bytes = 48 * 1024;

namespace {

struct Allocation {
  char* pages;
  size_t size, bytes;  // Without the guard page; as asked for.
  bool on_device;
};

std::recursive_mutex mutex;
std::map<const void*, Allocation> allocations;  // By their pages.
size_t used = 0;
const char* failure;

cudaError_t fail(const char* reason) { return failure = reason, kShimFailure; }

const Allocation* holding(const void* pointer) {
  const auto after = allocations.upper_bound(pointer);
  if (after == allocations.begin()) return nullptr;
  const Allocation& found = std::prev(after)->second;
  return pointer < found.pages + found.size ? &found : nullptr;
}

void protect(int access) {
  for (const auto& [_, one] : allocations)
    if (one.on_device) mprotect(one.pages, one.size, access);
}

cudaError_t run(const std::vector<Work>& work) {
  protect(PROT_READ | PROT_WRITE);
  cudaError_t result = cudaSuccess;
  try {
    for (const Work& one : work) one();
  } catch (const char* reason) {
    result = fail(reason);
  }
  protect(PROT_NONE);
  return result;
}

cudaError_t allocate(void** memory, size_t bytes, bool on_device) {
  const std::lock_guard lock(mutex);
  if (!bytes) return fail("an allocation of nothing");
  if (on_device && used + bytes > size_t(shim_megabytes) << 20) return cudaErrorMemoryAllocation;
  const size_t page = getpagesize(), aligned = (bytes + 15) / 16 * 16;
  const size_t size = (aligned + page - 1) / page * page;
  char* pages =
      static_cast<char*>(mmap(nullptr, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages, size, PROT_READ | PROT_WRITE);
  *memory = pages + size - aligned;
  std::memset(*memory, 0xFF, min<size_t>(aligned, 1 << 19));  // Tests hardly reach further.
  if (on_device) mprotect(pages, size, PROT_NONE);
  allocations[pages] = {pages, size, bytes, on_device};
  shim_megabytes_used = int((used += on_device * bytes) >> 20);
  ++shim_allocations;
  return cudaSuccess;
}

cudaError_t release(void* memory, bool on_device) {
  const std::lock_guard lock(mutex);
  const Allocation* one = holding(memory);
  if (!one || one->on_device != on_device) return fail("an invalid pointer");
  munmap(one->pages, one->size + getpagesize());
  shim_megabytes_used = int((used -= on_device * one->bytes) >> 20);
  allocations.erase(static_cast<const void*>(one->pages));
  return cudaSuccess;
}

}  // namespace

void* this_library() {
  Dl_info found;
  dladdr(&mutex, &found);
  return (dlopen)(found.dli_fname, RTLD_NOW);
}

// The null stream is torch's, whose tensors are the host's.
cudaError_t queue(Stream* stream, Work work) {
  const std::lock_guard lock(mutex);
  if (!stream) return run({work});
  if (stream->context != context) return fail("the stream is another device's");
  (stream->captured ? *stream->captured : stream->queued).work.push_back(work);
  return cudaSuccess;
}

cudaError_t launch(Stream* stream, unsigned blocks, unsigned threads, size_t shared_bytes,
                   size_t allowed_bytes, bool together, Work kernel) {
  if (together && int(blocks) > shim_multiprocessors) return cudaErrorCooperativeLaunchTooLarge;
  if (!blocks || !threads || threads > 1024 || threads % 32 || shared_bytes > allowed_bytes)
    return fail("an invalid configuration");
  if (shim_refuse_launch && !--shim_refuse_launch) return fail("a planted refusal");
  ++(together ? shim_cooperative_launches : shim_launches);
  return queue(stream, [=] {
    if (shim_fault_in_kernel && !--shim_fault_in_kernel) throw "a planted fault";
    run_kernel(blocks, threads, shared_bytes, together, kernel);
  });
}

}  // namespace shim

using namespace shim;

const char* cudaGetErrorString(cudaError_t) { return failure; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 2, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = max(int(context) - 1, 0), cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  context = max(device, 0) + 1;
  return shim_devices_opened |= 1 << (context - 1), cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return *properties = {"host shim", 9, shim_multiprocessors, true}, cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = size_t(shim_megabytes) << 20;
  *free = *total - min(used, *total);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) { return allocate(memory, bytes, true); }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, int) {
  return allocate(memory, bytes, false);
}
cudaError_t cudaFree(void* memory) { return release(memory, true); }
cudaError_t cudaFreeHost(void* memory) { return release(memory, false); }

// Pinned memory is read when the copy runs, and other memory at once.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (!holding(to) || !holding(to)->on_device) return fail("a copy to the host's memory");
  if (holding(from)) return queue(stream, [=] { std::memcpy(to, from, bytes); });
  if (stream->captured) return fail("a graph cannot copy from memory that is not pinned");
  const char* start = static_cast<const char*>(from);
  return queue(stream, [to, staged = std::vector(start, start + bytes)] {
    std::memcpy(to, staged.data(), staged.size());
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int) {
  return *stream = new Stream{context}, cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (stream->captured) return fail("a wait during a capture");
  ++shim_waits;
  return run(std::exchange(stream->queued.work, {}));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
  return stream->captured = new Graph, cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return *graph = std::exchange(stream->captured, nullptr), cudaSuccess;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, int) {
  return *ready = new Graph(*graph), cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  ++shim_replays;
  return queue(stream, [graph] {
    for (const Work& one : graph->work) one();
  });
}
