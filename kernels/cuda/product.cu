// Linear layers and the cells. For few rows the product and the gates are one kernel, since a
// launch then costs as much as the work. For many, cuBLAS multiplies and a kernel finishes.
#include "kernels/cuda/common.h"
#include "kernels/cuda/cublas.h"

namespace fastnmt::cuda {
namespace {

using Kind = Product::Kind;

template <Kind kKind>
constexpr int kGates = kKind == Kind::kLstm       ? 4
                       : kKind == Kind::kGru      ? 3
                       : kKind == Kind::kChoGates ? 2
                                                  : 1;

// Writes one unit of one row, given product(gate).
template <Kind kKind, class Products>
__device__ void finish(const Product& call, int row, int unit, Products product) {
  const int units = call.weight.rows / kGates<kKind>;
  const auto own = [&](int gate) {
    return product(gate) + (call.bias ? call.bias[gate * units + unit] : 0);
  };
  const auto given = [&](int gate) { return row_of(call.addend, row)[gate * units + unit]; };
  float* out = row_of(call.out, row) + unit;
  const float* x = row_of(call.x, row);

  if constexpr (kKind == Kind::kLinear) {
    const float y = activate(call.activation, own(0) + (call.addend.data ? given(0) : 0));
    *out = call.keep_larger ? Larger()(*out, y) : y;
  } else if constexpr (kKind == Kind::kGru) {
    const float n = tanhf(given(2) + sigmoid(given(0) + own(0)) * own(2));
    *out = n + sigmoid(given(1) + own(1)) * (x[unit] - n);
  } else if constexpr (kKind == Kind::kChoGates) {
    out[0] = sigmoid(given(0) + own(0)) * x[unit];
    out[units] = sigmoid(given(1) + own(1));
  } else if constexpr (kKind == Kind::kChoCandidate) {
    const float n = tanhf(given(2) + own(0));
    *out = n + x[units + unit] * (row_of(call.state, row)[unit] - n);
  } else {
    const float c = sigmoid(given(1) + own(1)) * x[units + unit] +
                    sigmoid(given(0) + own(0)) * tanhf(given(2) + own(2));
    out[0] = sigmoid(given(3) + own(3)) * tanhf(c);
    out[units] = c;
  }
}

template <Kind kKind>
__global__ void many_rows(const Product call) {
  const int units = call.weight.rows / kGates<kKind>;
  const Place place = place_in(units);
  if (place.row >= call.rows) return;
  const float* sums = row_of(call.sums, place.row) + place.column;
  finish<kKind>(call, place.row, place.column, [&](int gate) { return sums[gate * units]; });
}

// A block takes 8 rows of x, through shared memory. Each warp multiplies them by 4 of the weight's:
// a unit's gates, or as many units' as fit. So one read of shared memory serves 16 multiply-adds.
constexpr int kTileRows = kWarps, kTileColumns = 512, kWarpOutputs = 4;
constexpr int kLaneInputs = kTileColumns / kLanes, kLaneFours = kLaneInputs / 4;
static_assert(kTileRows * kWarpOutputs == kLanes, "In the end each lane holds one row's sums.");

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T numbers[4];
};

// Leaves in sums[0] the warp's totals for row lane / 4. At each exchange a lane keeps half of its
// rows and gives away the rest, which takes 36 shuffles where plain sums would take 160.
template <int kOutputs, int kHalf = kTileRows / 2>
__device__ void total(float (&sums)[kTileRows][kOutputs]) {
  constexpr int kDistance = kHalf * kWarpOutputs;
  const bool upper = lane() & kDistance;
#pragma unroll
  for (int i = 0; i < kOutputs; ++i) {
#pragma unroll
    for (int row = 0; row < kHalf; ++row) {
      const float low = sums[row][i], high = sums[row + kHalf][i];
      sums[row][i] =
          (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kDistance);
    }
    if constexpr (kHalf == 1) {
      sums[0][i] += __shfl_xor_sync(kAllLanes, sums[0][i], 2);
      sums[0][i] += __shfl_xor_sync(kAllLanes, sums[0][i], 1);
    }
  }
  if constexpr (kHalf > 1) total<kOutputs, kHalf / 2>(sums);
}

template <Kind kKind, class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 2 ? 2 : 1) few_rows(const Product call) {
  constexpr int kUnits = kWarpOutputs / kGates<kKind>, kOutputs = kUnits * kGates<kKind>;
  const Matrix& weight = call.weight;
  const int units = weight.rows / kGates<kKind>, tiles = int(parts(call.rows, kTileRows));
  const int first_row = blockIdx.x % tiles * kTileRows,
            rows = min(kTileRows, call.rows - first_row);
  const int first_unit = (blockIdx.x / tiles * kWarps + warp()) * kUnits;

  const Four<T>* weights[kOutputs];
#pragma unroll
  for (int i = 0; i < kOutputs; ++i) {
    const int64_t row = i % kGates<kKind> * units + min(first_unit + i / kGates<kKind>, units - 1);
    weights[i] = static_cast<const Four<T>*>(weight.data) + row * (weight.stride / 4);
  }

  const float* own_row = row_of(call.x, first_row + min(warp(), rows - 1));
  float sums[kTileRows][kOutputs] = {};
  for (int start = 0; start < weight.stride; start += kTileColumns) {
    // A tile's loads all start before any is used, so that it waits for memory once. Past the end
    // of the weights, the last are read again and multiplied by zeros.
    Four<T> stored[kLaneFours][kOutputs];
#pragma unroll
    for (int j = 0; j < kLaneFours; ++j) {
      const int four = min(start / 4 + j * kLanes + lane(), weight.stride / 4 - 1);
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) stored[j][i] = weights[i][four];
    }
    float inputs[kLaneInputs];
#pragma unroll
    for (int j = 0; j < kLaneInputs; ++j) {
      const int column = start + j * kLanes + lane();
      inputs[j] = warp() < rows && column < weight.columns ? own_row[column] : 0;
    }
    if (start > 0) __syncthreads();
    float* to = reinterpret_cast<float*>(shared_memory) + warp() * kTileColumns + lane();
#pragma unroll
    for (int j = 0; j < kLaneInputs; ++j) to[j * kLanes] = inputs[j];
    __syncthreads();

#pragma unroll
    for (int j = 0; j < kLaneFours; ++j) {
      if (start + 4 * j * kLanes >= weight.columns) break;
      float4 w[kOutputs];
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) {
        const T* n = stored[j][i].numbers;
        w[i] = {float(n[0]), float(n[1]), float(n[2]), float(n[3])};
      }
#pragma unroll
      for (int row = 0; row < kTileRows; ++row) {
        if (row >= rows) break;
        const float4 x = shared_memory[(row * kLaneFours + j) * kLanes + lane()];
#pragma unroll
        for (int i = 0; i < kOutputs; ++i) {
          float& sum = sums[row][i];
          sum = fmaf(w[i].w, x.w, fmaf(w[i].z, x.z, fmaf(w[i].y, x.y, fmaf(w[i].x, x.x, sum))));
        }
      }
    }
  }

  total(sums);
  const int row = lane() / kWarpOutputs, own = lane() % kWarpOutputs;
  if (row >= rows || own >= kUnits || first_unit + own >= units) return;
  finish<kKind>(call, first_row + row, first_unit + own, [&](int gate) {
    float sum = sums[0][gate];  // Selected, since an index would move them out of registers.
#pragma unroll
    for (int i = 1; i < kUnits; ++i) sum = own == i ? sums[0][i * kGates<kKind> + gate] : sum;
    return sum;
  });
}

template <Kind kKind>
void launch_kind(const Queue& queue, const Product& call) {
  const Matrix& weight = call.weight;
  const int units = weight.rows / kGates<kKind>;
  if (call.rows <= Product::kFewRows) {
    const int64_t blocks =
        parts(call.rows, kTileRows) * parts(units, kWarps * (kWarpOutputs / kGates<kKind>));
    const size_t bytes = sizeof(float) * kTileRows * kTileColumns;
    return with_type(weight.type, [&](auto number) {
      launch(queue, few_rows<kKind, decltype(number)>, call, blocks, kThreads, bytes);
    });
  }
  const Matrix x{call.narrowed, weight.type, call.rows, weight.columns, weight.stride};
  launch(queue, Narrow{call.x, x, call.rows});
  if (call.only_multiplies())
    return queue.cublas->multiply(x, weight, call.out.data, int(call.out.stride));
  queue.cublas->multiply(x, weight, call.sums.data, int(call.sums.stride));
  launch_over(queue, many_rows<kKind>, call, call.rows, units);
}

}  // namespace

void launch(const Queue& queue, const Product& call) {
  if (call.kind == Kind::kLinear) launch_kind<Kind::kLinear>(queue, call);
  if (call.kind == Kind::kGru) launch_kind<Kind::kGru>(queue, call);
  if (call.kind == Kind::kChoGates) launch_kind<Kind::kChoGates>(queue, call);
  if (call.kind == Kind::kChoCandidate) launch_kind<Kind::kChoCandidate>(queue, call);
  if (call.kind == Kind::kLstm) launch_kind<Kind::kLstm>(queue, call);
}

}  // namespace fastnmt::cuda
