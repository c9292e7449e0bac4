// Enough of CUDA to run our kernels on the host, with a fibre for each thread.
//
// The schedule is as uneven as the barriers allow: a warp runs until it needs the other warps, and
// a block until it needs the other blocks. So a missing barrier reads stale or poisoned memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>

#define __global__
#define __device__
#define __shared__
#define __launch_bounds__(...)

using std::min;

struct float4 {
  float x, y, z, w;
};
struct dim3 {
  unsigned x;
  dim3(unsigned x = 0) : x(x) {}
};
extern dim3 threadIdx, blockIdx;

void __syncthreads();
float __shfl_xor_sync(unsigned mask, float value, int distance);
inline float __ldcg(const float* from) { return *from; }

enum cudaError_t { cudaSuccess, cudaErrorCooperativeLaunchTooLarge, kShimFailure };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = void*;

namespace shim {
void sync_grid();
cudaError_t launch(unsigned blocks, unsigned threads, size_t shared_bytes,
                   std::function<void()> kernel);
extern size_t allowed_shared_bytes;
}  // namespace shim

const char* cudaGetErrorString(cudaError_t);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, int, int bytes) {
  shim::allowed_shared_bytes = bytes;
  return cudaSuccess;
}

template <class Argument>
cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(Argument), dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes, cudaStream_t) {
  return shim::launch(grid.x, block.x, shared_bytes,
                      [&] { kernel(*static_cast<Argument*>(arguments[0])); });
}
