// A GRU for low latency: one launch for the whole sequence, with the weights in registers.
//
// Each warp owns one unit, and each lane every 32nd run of four of its three gates' weights. At
// each step, a block copies the state to shared memory and its warps sum their lanes' products. The
// blocks then meet, because each needs every unit's new state. All numbers are fp32.
#include <cooperative_groups.h>

#include "kernels/cuda/common.h"

namespace fastnmt::cuda {
namespace {

constexpr int kChunk = 4 * kLanes;  // Inputs that a warp multiplies at once.
constexpr int kStateRows = 16;
constexpr int kMostChunks = kLargestPersistentGru / kChunk;

template <int kChunks>
class Warp {
 public:
  __device__ explicit Warp(const GruCall& call)
      : call_(call), lane_(lane()), unit_(blockIdx.x * kWarps + warp()) {
#pragma unroll
    for (int gate = 0; gate < 3; ++gate) {
      const int output = gate * call.size + unit_;
      const auto weight = [&](int input) {
        return unit_ < call.size && input < call.size ? call.weight[output * call.size + input] : 0;
      };
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const int i = chunk * kChunk + 4 * lane_;
        weights_[gate][chunk] = {weight(i), weight(i + 1), weight(i + 2), weight(i + 3)};
      }
      bias_[gate] = call.bias && unit_ < call.size ? call.bias[output] : 0;
    }
  }

  template <bool kResetAfter>
  __device__ void take(int turn) {
    step_ = call_.reverse ? call_.steps - 1 - turn : turn;
    const int64_t numbers = int64_t{call_.batch} * call_.size;
    const float* before = call_.states + turn % 2 * numbers;
    float* after = call_.states + (1 - turn % 2) * numbers;
    const auto finish = [&](int row, float h, float z, float n) {
      const bool real = step_ < length(row);
      after[place(row)] = real ? n + z * (h - n) : h;
      if (real || !call_.starts)
        call_.out[token(row) * call_.out_stride + unit_] = real ? after[place(row)] : 0;
    };

    if constexpr (kResetAfter) {
      multiply<0, 3>(before, [&](int row, const float* x, const float* sums) {
        const float r = sigmoid(x[0] + sums[0]), z = sigmoid(x[1] + sums[1]);
        finish(row, read(before, row, unit_), z, tanhf(x[2] + r * sums[2]));
      });
    } else {
      float *scaled = call_.scratch, *updates = call_.scratch + numbers;
      multiply<0, 2>(before, [&](int row, const float* x, const float* sums) {
        scaled[place(row)] = sigmoid(x[0] + sums[0]) * read(before, row, unit_);
        updates[place(row)] = sigmoid(x[1] + sums[1]);
      });
      multiply<2, 3>(scaled, [&](int row, const float* x, const float* sums) {
        finish(row, read(before, row, unit_), updates[place(row)], tanhf(x[2] + sums[2]));
      });
    }
  }

 private:
  __device__ int64_t token(int row) const {
    return call_.starts ? call_.starts[row] + step_ : int64_t{step_} * call_.batch + row;
  }
  __device__ int64_t place(int row) const { return int64_t{row} * call_.size + unit_; }
  __device__ int64_t length(int row) const {
    if (call_.starts) return call_.starts[row + 1] - call_.starts[row];
    return call_.lengths && call_.lengths[row] < call_.steps ? call_.lengths[row] : call_.steps;
  }

  // A reset divides a token from the one before it, so the reverse direction meets it a step later.
  __device__ bool is_reset(int row) const {
    return call_.resets && step_ + call_.reverse < length(row) &&
           call_.resets[token(row) + call_.reverse * call_.batch];
  }

  // Past L1, which does not see other blocks' writes.
  __device__ float read(const float* state, int row, int unit) const {
    return is_reset(row) ? 0 : __ldcg(state + int64_t{row} * call_.size + unit);
  }

  // Multiplies every row of `state` by the gates from kFirst to before kEnd. One lane for each row
  // calls use(row, the input's products, the state's). Returns once every block has.
  template <int kFirst, int kEnd, class Use>
  __device__ void multiply(const float* state, Use use) {
    constexpr int kWidth = kChunks * kChunk;
    for (int first = 0; first < call_.batch; first += kStateRows) {
      const int rows = min(kStateRows, call_.batch - first);
      const bool owns_row = lane_ < rows && unit_ < call_.size;
      const bool has_token = owns_row && (!call_.starts || step_ < length(first + lane_));
      float x[3] = {}, sums[3] = {};
#pragma unroll
      for (int gate = kFirst; gate < kEnd; ++gate)
        if (has_token)
          x[gate] =
              call_.gates[token(first + lane_) * call_.gates_stride + gate * call_.size + unit_];

      if (first > 0) __syncthreads();
      for (int row = 0; row < rows; ++row) {
        const int i = 4 * threadIdx.x;
        const auto input = [&](int i) { return i < call_.size ? read(state, first + row, i) : 0; };
        if (i < kWidth) {
          shared_memory[(row * kWidth + i) / 4] = {input(i), input(i + 1), input(i + 2),
                                                   input(i + 3)};
        }
      }
      __syncthreads();

      for (int row = 0; row < rows; ++row) {
        float partial[3] = {};
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          const float4 h = shared_memory[(row * kChunks + chunk) * kLanes + lane_];
#pragma unroll
          for (int gate = kFirst; gate < kEnd; ++gate) {
            const float4 w = weights_[gate][chunk];
            partial[gate] += w.x * h.x + w.y * h.y + w.z * h.z + w.w * h.w;
          }
        }
#pragma unroll
        for (int gate = kFirst; gate < kEnd; ++gate) {
          const float sum = across_warp<Sum>(partial[gate]);
          if (lane_ == row) sums[gate] = sum + bias_[gate];
        }
      }
      if (owns_row) use(first + lane_, x, sums);
    }
    cooperative_groups::this_grid().sync();
  }

  const GruCall& call_;
  const int lane_, unit_;
  int step_ = 0;
  float4 weights_[3][kChunks];
  float bias_[3];
};

static_assert(kMostChunks * kChunk <= 4 * kThreads, "A block copies a row in one go.");

template <int kChunks, bool kResetAfter>
__global__ void __launch_bounds__(kThreads, 1) persistent_gru(const GruCall call) {
  Warp<kChunks> own(call);
  for (int turn = 0; turn < call.steps; ++turn) own.template take<kResetAfter>(turn);
}

const char* describe(cudaError_t error) {
  if (error == cudaSuccess) return nullptr;
  cudaGetLastError();  // Cleared, so that a later call does not report it again.
  return error == cudaErrorCooperativeLaunchTooLarge
             ? "its hidden_size needs more multiprocessors than this GPU has"
             : cudaGetErrorString(error);
}

template <int kChunks = 1>
const char* launch_gru(GruCall call, cudaStream_t stream) {
  if (call.size > kChunks * kChunk) {
    if constexpr (kChunks < kMostChunks) return launch_gru<2 * kChunks>(call, stream);
    return "its hidden_size is above 1,024";
  }
  const auto kernel =
      call.reset_after ? persistent_gru<kChunks, true> : persistent_gru<kChunks, false>;
  constexpr int kBytes = kStateRows * kChunks * kChunk * sizeof(float);
  if (const char* error = describe(
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes)))
    return error;
  void* arguments[] = {&call};
  return describe(cudaLaunchCooperativeKernel(kernel, dim3((call.size + kWarps - 1) / kWarps),
                                              dim3(kThreads), arguments, kBytes, stream));
}

}  // namespace
}  // namespace fastnmt::cuda

const char* fastnmt_cuda_gru(const GruCall* call, void* stream) {
  using namespace fastnmt::cuda;
  if (const char* error = describe(cudaSetDevice(call->device))) return error;
  return launch_gru(*call, static_cast<cudaStream_t>(stream));
}
