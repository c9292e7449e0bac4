// Attention. A block's warps take neighbouring rows, which are mostly one sentence's, so its keys
// and values come from L2 once and then from L1.
#include <cfloat>

#include "kernels/cuda/common.h"

namespace fastnmt::cuda {
namespace {

// A graph's launches cannot depend on the sentences' lengths, so this many blocks share the tokens.
constexpr int kTokenParts = 32;
constexpr int kLaneColumns = 4, kWarpColumns = kLanes * kLaneColumns;
// Loops take this many turns at once, with no branch between their loads. Past the end, they read
// the last again and drop it.
constexpr int kTurns = 8;

// Within 1e-6 of tanh, in a third of tanhf's instructions.
__device__ float quick_tanh(float x) { return 1 - __fdividef(2, __expf(2 * x) + 1); }

template <bool kAdditive>
__global__ void scores(const Scores call) {
  const int row = blockIdx.x / kTokenParts * kWarps + warp();
  if (row >= call.rows) return;
  const float* query = row_of(call.query, row);
  const int first = call.keys.firsts[row], length = call.keys.lengths[row];
  for (int token = blockIdx.x % kTokenParts; token < length; token += kTokenParts) {
    const float* key = row_of(call.keys.tokens, first + token);
    float sum = 0;
    for (int start = lane(); start < call.width; start += kTurns * kLanes) {
      float q[kTurns], k[kTurns], v[kTurns];
#pragma unroll
      for (int j = 0; j < kTurns; ++j) {
        const int i = min(start + j * kLanes, call.width - 1);
        q[j] = query[i], k[j] = key[i], v[j] = kAdditive ? call.vector[i] : 0;
      }
#pragma unroll
      for (int j = 0; j < kTurns; ++j) {
        const float term = kAdditive ? v[j] * quick_tanh(q[j] + k[j]) : q[j] * k[j];
        sum += start + j * kLanes < call.width ? term : 0;
      }
    }
    sum = across_warp<Sum>(sum);
    if (lane() == 0) row_of(call.out, row)[token] = call.scale * sum;
  }
}

__global__ void weigh(const Weigh call) {
  using Kind = Weigh::Kind;
  const int row = blockIdx.x * kWarps + warp();
  if (row >= call.rows) return;
  const int length = call.lengths[row];
  const float* x = row_of(call.x, row);
  const bool reported = call.report.data && *call.wanted;
  const auto put = [&](int i, float weight) {
    row_of(call.out, row)[i] = weight;
    if (reported) row_of(call.report, row)[i] = weight;
  };
  if (call.kind == Kind::kReverse) {
    for (int i = lane(); i < length; i += kLanes) put(i, x[i == length - 1 ? i : length - 2 - i]);
    return;
  }

  int begin = 0, end = length;
  float centre = 0;
  if (call.kind != Kind::kSoftmax) {
    centre = *row_of(call.centre, row) * (call.kind == Kind::kPredicted ? length : 1);
    // fmaxf turns NaN into the first token.
    const int middle = int(fminf(fmaxf(centre + 0.5f, 0), float(length - 1)));
    begin = max(0, middle - call.reach);
    end = min(length, middle + call.reach + 1);
  }
  float top = -FLT_MAX, sum = 0;
  for (int i = begin + lane(); i < end; i += kLanes) top = fmaxf(top, x[i]);
  top = across_warp<Larger>(top);
  for (int i = begin + lane(); i < end; i += kLanes) sum += expf(x[i] - top);
  sum = across_warp<Sum>(sum);
  for (int i = lane(); i < length; i += kLanes) {
    const float distance = call.kind == Kind::kPredicted ? (i - centre) / call.reach : 0;
    put(i, i >= begin && i < end ? expf(x[i] - top - 2 * distance * distance) / sum : 0);
  }
}

__global__ void weighted_sum(const WeightedSum call) {
  const int tiles = int(parts(call.width, kWarpColumns));
  const int row = blockIdx.x / tiles * kWarps + warp();
  if (row >= call.rows) return;
  const int start = blockIdx.x % tiles * kWarpColumns + lane();
  const int first = call.values.firsts[row], length = call.values.lengths[row];
  const float* weights = call.weights.data ? row_of(call.weights, row) : nullptr;
  const float even = 1.0f / length;
  float sums[kLaneColumns] = {};
  for (int next = 0; next < length; next += kTurns) {
    float shares[kTurns], values[kTurns][kLaneColumns];
    const float* rows[kTurns];
#pragma unroll
    for (int j = 0; j < kTurns; ++j) {
      const int token = min(next + j, length - 1);
      rows[j] = row_of(call.values.tokens, first + token);
      shares[j] = next + j >= length ? 0 : weights ? weights[token] : even;
    }
#pragma unroll
    for (int j = 0; j < kTurns; ++j) {
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i)
        values[j][i] = rows[j][min(start + i * kLanes, call.width - 1)];
    }
#pragma unroll
    for (int j = 0; j < kTurns; ++j) {
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i) sums[i] += shares[j] * values[j][i];
    }
  }
#pragma unroll
  for (int i = 0; i < kLaneColumns; ++i)
    if (start + i * kLanes < call.width) row_of(call.out, row)[start + i * kLanes] = sums[i];
}

}  // namespace

void launch(const Queue& queue, const Scores& call) {
  launch(queue, call.vector ? scores<true> : scores<false>, call,
         parts(call.rows, kWarps) * kTokenParts);
}

void launch(const Queue& queue, const Weigh& call) {
  launch(queue, weigh, call, parts(call.rows, kWarps));
}

void launch(const Queue& queue, const WeightedSum& call) {
  launch(queue, weighted_sum, call, parts(call.rows, kWarps) * parts(call.width, kWarpColumns));
}

}  // namespace fastnmt::cuda
