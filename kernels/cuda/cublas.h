// The few cuBLAS functions that we call, found at run time. So the library builds with nvcc alone,
// and loads where cuBLAS is absent. A test compares these declarations with NVIDIA's.
#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <library_types.h>

#include <stdexcept>
#include <string>

#include "kernels/cuda/calls.h"

struct cublasContext;

namespace fastnmt::cuda {

namespace blas {

using Handle = cublasContext*;
constexpr int kAsItIs = 0, kTransposed = 1, kSumInFp32 = 68, kDefaultAlgorithm = -1;

// Each `int` but a size stands for an enumeration.
using Create = int(Handle*);
using Destroy = int(Handle);
using SetStream = int(Handle, cudaStream_t);
using SetWorkspace = int(Handle, void*, size_t);
using GetStatusString = const char*(int);
using GemmEx = int(Handle, int, int, int, int, int, const void*, const void*, int, int, const void*,
                   int, int, const void*, void*, int, int, int, int);

}  // namespace blas

class Cublas {
 public:
  Cublas() {
    const std::string name = "libcublas.so." + std::to_string(CUDART_VERSION / 1000);
    library_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library_) {
      throw std::runtime_error(std::string(dlerror()) +
                               "; install the CUDA toolkit's cuBLAS, or pip's nvidia-cublas");
    }
    gemm_ = find<blas::GemmEx>("cublasGemmEx");
    destroy_ = find<blas::Destroy>("cublasDestroy_v2");
    check(find<blas::Create>("cublasCreate_v2")(&handle_));
  }
  Cublas(const Cublas&) = delete;
  ~Cublas() { destroy_(handle_); }

  // With a workspace of its own, a product allocates nothing. Setting the stream drops it.
  void bind(cudaStream_t stream, void* workspace, size_t bytes) {
    check(find<blas::SetStream>("cublasSetStream_v2")(handle_, stream));
    check(find<blas::SetWorkspace>("cublasSetWorkspace_v2")(handle_, workspace, bytes));
  }

  // out = x weight^T, padding included. cuBLAS reads by columns, so it is asked for the transpose.
  void multiply(const Matrix& x, const Matrix& weight, float* out, int out_stride) const {
    const int type = weight.type == Type::kFp32   ? CUDA_R_32F
                     : weight.type == Type::kFp16 ? CUDA_R_16F
                                                  : CUDA_R_16BF;
    const float one = 1, zero = 0;
    check(gemm_(handle_, blas::kTransposed, blas::kAsItIs, padded(weight.rows), x.rows,
                weight.stride, &one, weight.data, type, weight.stride, x.data, type, x.stride,
                &zero, out, CUDA_R_32F, out_stride, blas::kSumInFp32, blas::kDefaultAlgorithm));
  }

 private:
  template <class Function>
  Function* find(const char* name) const {
    void* function = dlsym(library_, name);
    if (!function) throw std::runtime_error(std::string("cuBLAS has no ") + name);
    return reinterpret_cast<Function*>(function);
  }

  void check(int status) const {
    if (!status) return;
    throw std::runtime_error(std::string("cuBLAS says: ") +
                             find<blas::GetStatusString>("cublasGetStatusString")(status));
  }

  void* library_;
  blas::GemmEx* gemm_;
  blas::Destroy* destroy_;
  blas::Handle handle_ = nullptr;
};

}  // namespace fastnmt::cuda
