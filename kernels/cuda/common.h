// What the engine's kernels share, and their launchers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>

#include "kernels/cuda/calls.h"

namespace fastnmt::cuda {

extern __shared__ float4 shared_memory[];

constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

class Cublas;

struct Queue {
  cudaStream_t stream;
  const Cublas* cublas;
};

void launch(const Queue& queue, const Narrow& call);
void launch(const Queue& queue, const Pointwise& call);
void launch(const Queue& queue, const Embed& call);
void launch(const Queue& queue, const LayerNorm& call);
void launch(const Queue& queue, const Gather& call);
void launch(const Queue& queue, const Product& call);
void launch(const Queue& queue, const Merge& call);
void launch(const Queue& queue, const Scores& call);
void launch(const Queue& queue, const Weigh& call);
void launch(const Queue& queue, const WeightedSum& call);
void launch(const Queue& queue, const Select& call);

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Cleared, so that a later call does not report it again.
  throw std::runtime_error(cudaGetErrorString(error));
}

__host__ __device__ constexpr int64_t parts(int64_t size, int part) {
  return (size + part - 1) / part;
}

template <class Arguments>
void launch(const Queue& queue, void (*kernel)(Arguments), Arguments arguments, int64_t blocks,
            int threads = kThreads, size_t shared_bytes = 0) {
  void* pointers[] = {&arguments};
  check(cudaLaunchKernel(kernel, dim3(unsigned(blocks)), dim3(threads), pointers, shared_bytes,
                         queue.stream));
}

// A thread for each number of (rows, width).
template <class Arguments>
void launch_over(const Queue& queue, void (*kernel)(Arguments), const Arguments& arguments,
                 int64_t rows, int width) {
  launch(queue, kernel, arguments, parts(rows * width, kThreads));
}

struct Place {
  int row, column;
};

// This thread's number in such a launch. The last block's may be past the last row.
__device__ inline Place place_in(int width) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  return {int(i / width), int(i % width)};
}

// Calls use(a T), for the T that `type` names.
template <class Use>
void with_type(Type type, const Use& use) {
  if (type == Type::kFp32) use(float());
  if (type == Type::kFp16) use(__half());
  if (type == Type::kBf16) use(__nv_bfloat16());
}

__device__ inline float* row_of(const Rows& rows, int64_t i) {
  return rows.data + (rows.index ? rows.index[i] : i) * rows.stride;
}

__device__ inline int lane() { return threadIdx.x % kLanes; }
__device__ inline int warp() { return threadIdx.x / kLanes; }

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Every lane gets the result.
template <class Combine, class T>
__device__ T across_warp(T value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = Combine()(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__device__ inline float activate(Activation activation, float x) {
  return activation == Activation::kNone   ? x
         : activation == Activation::kTanh ? tanhf(x)
         : activation == Activation::kRelu ? (x < 0 ? 0 : x)
                                           : sigmoid(x);
}

}  // namespace fastnmt::cuda
