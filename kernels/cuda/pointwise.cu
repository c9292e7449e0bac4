// The kernels that read no more than a row or two for each row that they write.
#include "kernels/cuda/common.h"

namespace fastnmt::cuda {
namespace {

template <class T>
__global__ void narrow(const Narrow call) {
  const Matrix& to = call.to;
  const auto [row, column] = place_in(to.stride);
  if (row >= call.rows) return;
  const float value = row < to.rows && column < to.columns ? row_of(call.x, row)[column] : 0;
  static_cast<T*>(to.data)[int64_t{row} * to.stride + column] = T(value);
}

__device__ float compute(const Pointwise& call, int row, int i) {
  using Kind = Pointwise::Kind;
  const float* a = row_of(call.a, row);
  if (call.kind == Kind::kActivate) return activate(call.activation, a[i]);
  if (call.kind == Kind::kIncrement) return a[i] + 1;
  if (call.kind == Kind::kMaxout) return Larger()(a[2 * i], a[2 * i + 1]);
  const float* b = row_of(call.b, row);
  if (call.kind == Kind::kAdd) return a[i] + b[i];
  if (call.kind == Kind::kMultiply) return a[i] * b[i];
  if (call.kind == Kind::kConcat) return i < call.split ? a[i] : b[i - call.split];
  return a[i] + row_of(call.c, row)[i] * (b[i] - a[i]);
}

__global__ void pointwise(const Pointwise call) {
  const auto [row, column] = place_in(call.width);
  if (row < call.rows) row_of(call.out, row)[column] = compute(call, row, column);
}

template <class T>
__global__ void embed(const Embed call) {
  const Matrix& table = call.table;
  const auto [row, column] = place_in(call.count * table.columns);
  if (row >= call.rows) return;
  const int part = column / table.columns;
  int64_t id = call.ids[call.spellings ? row : int64_t{row} * call.count + part];
  if (call.spellings && id >= 0) id = call.spellings[id * call.count + part];
  const T* numbers = static_cast<const T*>(table.data);
  row_of(call.out, row)[column] =
      id < 0 ? 0 : float(numbers[id * table.stride + column % table.columns]);
}

// A warp for each row.
__global__ void layer_norm(const LayerNorm call) {
  const int row = blockIdx.x * kWarps + warp();
  if (row >= call.rows) return;
  const float* x = row_of(call.x, row);
  float sum = 0, squares = 0;
  for (int i = lane(); i < call.width; i += kLanes) sum += x[i];
  const float mean = across_warp<Sum>(sum) / call.width;
  for (int i = lane(); i < call.width; i += kLanes) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = rsqrtf(across_warp<Sum>(squares) / call.width + 1e-9f);
  float* out = row_of(call.out, row);
  for (int i = lane(); i < call.width; i += kLanes)
    out[i] = (x[i] - mean) * scale * call.weight[i] + call.bias[i];
}

__global__ void gather(const Gather call) {
  const auto [number, column] = place_in(call.widest);
  if (number >= call.count * call.rows) return;
  const Gather::State& state = call.states[number / call.rows];
  if (column >= state.width) return;
  const int row = number % call.rows, parent = call.parents[row];
  row_of(state.out, row)[column] =
      (parent < 0 ? row_of(state.initial, call.slots[row]) : row_of(state.next, parent))[column];
}

__global__ void merge(const Merge call) {
  const auto [row, column] = place_in(call.width);
  if (row >= call.rows) return;
  const float* products = row_of(call.sums, row);
  const auto sum = [&](int i) { return products[i] + (call.bias ? call.bias[i] : 0); };
  const float gates[] = {sum(call.width), sum(call.width + 1), sum(call.width + 2)};
  const int node = call.lefts[row];
  const float fresh = activate(Activation::kRelu, sum(column));
  const float left = row_of(call.nodes, node)[column], right = row_of(call.nodes, node + 1)[column];
  const float top = fmaxf(gates[0], fmaxf(gates[1], gates[2]));
  const float a = expf(gates[0] - top), b = expf(gates[1] - top), c = expf(gates[2] - top);
  const float chosen = gates[0] == top ? fresh : gates[1] == top ? left : right;
  row_of(call.out, node)[column] =
      call.hard ? chosen : (a * fresh + b * left + c * right) / (a + b + c);
}

}  // namespace

void launch(const Queue& queue, const Narrow& call) {
  with_type(call.to.type, [&](auto number) {
    launch_over(queue, narrow<decltype(number)>, call, call.rows, call.to.stride);
  });
}

void launch(const Queue& queue, const Pointwise& call) {
  launch_over(queue, pointwise, call, call.rows, call.width);
}

void launch(const Queue& queue, const Embed& call) {
  with_type(call.table.type, [&](auto number) {
    launch_over(queue, embed<decltype(number)>, call, call.rows, call.count * call.table.columns);
  });
}

void launch(const Queue& queue, const LayerNorm& call) {
  launch(queue, layer_norm, call, parts(call.rows, kWarps));
}

void launch(const Queue& queue, const Gather& call) {
  launch_over(queue, gather, call, int64_t{call.count} * call.rows, call.widest);
}

void launch(const Queue& queue, const Merge& call) {
  launch_over(queue, merge, call, call.rows, call.width);
}

}  // namespace fastnmt::cuda
