// Enough of CUDA to run our kernels on the host, with a fibre for each thread.
//
// The schedule is as uneven as the barriers allow: a warp runs until it needs the other warps, and
// a block until it needs the other blocks. So a missing barrier reads stale or poisoned memory.
//
// The runtime is as strict as CUDA's may be. A stream does nothing until it is waited for. The
// device's memory starts as NaN, ends at a guard page, and is out of the host's reach.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __shared__
#define __launch_bounds__(...)

#define CUDART_VERSION 13000
#define dlopen(name, flags) shim::this_library()  // It is cuBLAS and the driver too.

using std::max;
using std::min;

struct float4 {
  float x, y, z, w;
};
struct dim3 {
  unsigned x;
  dim3(unsigned x = 0) : x(x) {}
};
extern dim3 threadIdx, blockIdx, blockDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorCooperativeLaunchTooLarge,
  kShimFailure,
};
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum { cudaStreamNonBlocking, cudaStreamCaptureModeRelaxed };
enum { cudaHostAllocMapped, cudaMemcpyHostToDevice };

namespace shim {

using Work = std::function<void()>;  // Throws a `const char*` for a fault.
struct Stream;
struct Graph;

// fibres.cpp
uint64_t exchange(uint64_t value, int distance);
void sync_grid();
void run_kernel(unsigned blocks, unsigned threads, size_t shared_bytes, bool together,
                const Work& kernel);

// runtime.cpp
void* this_library();
cudaError_t launch(Stream* stream, unsigned blocks, unsigned threads, size_t shared_bytes,
                   size_t allowed_bytes, bool together, Work kernel);
cudaError_t queue(Stream* stream, Work work);
extern size_t cooperative_shared_bytes;

}  // namespace shim

using cudaStream_t = shim::Stream*;
using cudaGraph_t = shim::Graph*;
using cudaGraphExec_t = shim::Graph*;

struct cudaDeviceProp {
  char name[256];
  int major, multiProcessorCount, cooperativeLaunch;
};

void __syncthreads();

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = shim::exchange(bits, distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline float __ldcg(const float* from) { return *from; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
#define __expf expf

const char* cudaGetErrorString(cudaError_t);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);

cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaHostAlloc(void** memory, size_t bytes, int flags);
cudaError_t cudaFree(void* memory);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, cudaStream_t);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, int flags);
inline cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, int, int bytes) {
  shim::cooperative_shared_bytes = bytes;
  return cudaSuccess;
}

template <class Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return shim::launch(stream, grid.x, block.x, shared_bytes, 48 * 1024, false,
                      [kernel, copy = *static_cast<Argument*>(arguments[0])] { kernel(copy); });
}

template <class Argument>
cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(Argument), dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return shim::launch(stream, grid.x, block.x, shared_bytes, shim::cooperative_shared_bytes, true,
                      [kernel, copy = *static_cast<Argument*>(arguments[0])] { kernel(copy); });
}
