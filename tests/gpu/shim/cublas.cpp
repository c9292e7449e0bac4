// cublasGemmEx as NVIDIA's manual defines it, by columns, for fp32 results.
#include <numeric>
#include <vector>

#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "library_types.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

namespace {

constexpr int kInvalidValue = 7, kExecutionFailed = 13;

// (count, size), from a matrix whose `size` runs down its columns, or along its rows.
std::vector<float> widen(const void* data, int type, int64_t stride, int count, int size,
                         bool down) {
  std::vector<float> result;
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j < size; ++j) {
      const int64_t at = down ? i * stride + j : j * stride + i;
      result.push_back(type == CUDA_R_32F   ? static_cast<const float*>(data)[at]
                       : type == CUDA_R_16F ? float(static_cast<const __half*>(data)[at])
                                            : float(static_cast<const __nv_bfloat16*>(data)[at]));
    }
  }
  return result;
}

}  // namespace

extern "C" {

int shim_products = 0;

int cublasCreate_v2(cublasContext** handle) { return *handle = new cublasContext, 0; }
int cublasDestroy_v2(cublasContext* handle) { return delete handle, 0; }
int cublasSetStream_v2(cublasContext* handle, cudaStream_t stream) { return *handle = {stream}, 0; }
int cublasSetWorkspace_v2(cublasContext* handle, void*, size_t) {
  return handle->has_workspace = true, 0;
}
const char* cublasGetStatusString(int status) {
  return status == kInvalidValue ? "an invalid value" : "the launch failed";
}

int cublasGemmEx(cublasContext* handle, int a_transposed, int b_transposed, int m, int n, int k,
                 const float* alpha, const void* a, int a_type, int lda, const void* b, int b_type,
                 int ldb, const float* beta, float* c, int c_type, int ldc, int sums, int) {
  if (!handle->has_workspace || lda < (a_transposed ? k : m) || ldb < (b_transposed ? n : k) ||
      ldc < m || a_type != b_type || c_type != CUDA_R_32F || sums != 68 || *beta != 0)
    return kInvalidValue;
  const auto multiply = [=, alpha = *alpha] {
    ++shim_products;
    const std::vector<float> left = widen(a, a_type, lda, m, k, a_transposed);
    const std::vector<float> right = widen(b, b_type, ldb, n, k, !b_transposed);
    for (int64_t column = 0; column < n; ++column) {
      for (int64_t row = 0; row < m; ++row) {
        const float* x = &left[row * k];
        c[column * ldc + row] = alpha * std::transform_reduce(x, x + k, &right[column * k], 0.0f);
      }
    }
  };
  return shim::queue(handle->stream, multiply) ? kExecutionFailed : 0;
}
}
