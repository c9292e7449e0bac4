// Reading weights that nobody packed: into panels, or straight into dot products.
#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// Packing reads a few lines from each of many rows, which the processor does not foresee. The next
// block is about this far along each row.
constexpr int kAheadBytes = 512;

inline void prefetch(const float* from, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(from) + bytes), 0,
                     2);
}

// The outputs behind the vector of columns at `column`. Padding has none.
Range outputs_at(const Plain& weight, int column) {
  const int grain = column / kColumnGrain;
  const int unit = grain / weight.gates * kColumnGrain + column % kColumnGrain;
  if (unit >= weight.units) return {0, 0};
  const int first = grain % weight.gates * weight.units + unit;
  return {first, first + least(kLanes, weight.units - unit)};
}

inline Vec load_range(const float* row, Range range) {
  if (range.size() == kLanes) return load(row + range.begin);
  return range.size() ? load_first(row + range.begin, range.size()) : Vec{};
}

Vec bias_of(const Plain& weight, Range outputs) {
  return weight.bias ? load_range(weight.bias, outputs) : Vec{};
}

// From 0 to kLanes rows, to one vector in each row of `to`.
void transpose_strip(ConstRows from, int rows, int columns, Rows to) {
  const float* starts[kLanes];
  for (int r = 0; r < rows; ++r) starts[r] = from[r];
  for_vectors(0, columns, [&](int i, auto lanes) {
    Vec square[kLanes];
#pragma GCC unroll 16
    for (int r = 0; r < kLanes; ++r) square[r] = r < rows ? lanes.get(starts[r] + i) : Vec{};
    for (int r = 0; r < rows; ++r) prefetch(starts[r] + i, kAheadBytes);
    // Each round rotates an element's index by one bit, until row and column have changed places.
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
      Vec next[kLanes];
#pragma GCC unroll 8
      for (int r = 0; r < kLanes / 2; ++r) {
        next[r] = evens(square[2 * r], square[2 * r + 1]);
        next[r + kLanes / 2] = odds(square[2 * r], square[2 * r + 1]);
      }
#pragma GCC unroll 16
      for (int r = 0; r < kLanes; ++r) square[r] = next[r];
    }
#pragma GCC unroll 16
    for (int c = 0; c < kLanes; ++c)
      if (c < lanes.count) store(to.data + (i + c) * to.stride, square[c]);
  });
}

// The sums of adjacent pairs: those of `a`, then those of `b`.
inline Vec fold(Vec a, Vec b) { return evens(a, b) + odds(a, b); }

constexpr int kDotOutputs = 4;
constexpr int kDotRows = least(kFloatSums / kDotOutputs, 6);

// kRows rows against kLanes outputs. Meanwhile it fetches the outputs' rows `ahead` bytes on.
template <int kRows>
[[gnu::noinline]] void dots(const float* const* x, const float* const* outputs, int inputs,
                            int64_t ahead, Vec bias, BlockRow* out, int column) {
  constexpr int kGroups = kLanes / kDotOutputs;
  Vec folded[kRows][kGroups];
  for (int group = 0; group < kGroups; ++group) {
    const float* const* weights = outputs + group * kDotOutputs;
    Vec sums[kRows][kDotOutputs] = {};
    for_vectors(0, inputs, [&](int i, auto lanes) __attribute__((always_inline)) {
      Vec weight[kDotOutputs];
#pragma GCC unroll 4
      for (int o = 0; o < kDotOutputs; ++o) {
        weight[o] = lanes.get(weights[o] + i);
        prefetch(weights[o] + i, ahead);
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        Vec value = lanes.get(x[r] + i);
        keep(value);
#pragma GCC unroll 4
        for (int o = 0; o < kDotOutputs; ++o) sums[r][o] = fma(value, weight[o], sums[r][o]);
      }
    });
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r)
      folded[r][group] = fold(fold(sums[r][0], sums[r][1]), fold(sums[r][2], sums[r][3]));
  }
  for (int r = 0; r < kRows; ++r) {
    for (int left = kGroups / 2; left > 0; left /= 2)
      for (int i = 0; i < left; ++i) folded[r][i] = fold(folded[r][2 * i], folded[r][2 * i + 1]);
    store(&out[r][column], folded[r][0] + bias);
  }
}

}  // namespace

void transpose(ConstRows from, int rows, int columns, Rows to) {
  for (int row = 0; row < rows; row += kLanes)
    transpose_strip(from.from(row), least(kLanes, rows - row), columns, to.from(0, row));
}

void pack(const Plain& weight, Range columns, Range words, float* panels, float* bias) {
  const auto strip = [&](int column) {
    const int at = column - columns.begin;
    return Rows{
        panels + int64_t{at / kPanelColumns} * kPanelColumns * words.size() + at % kPanelColumns,
        kPanelColumns};
  };
  for (int column = columns.begin; column < columns.end; column += kLanes) {
    const Range outputs = outputs_at(weight, column);
    store(bias + column - columns.begin, bias_of(weight, outputs));
    if (weight.by_input) continue;
    transpose_strip(weight.rows.from(outputs.begin, words.begin), outputs.size(), words.size(),
                    strip(column));
  }
  if (!weight.by_input) return;

  // A few rows at a time, so that reads and writes both run along cache lines.
  constexpr int kRows = 16;
  for (int first = 0; first < words.size(); first += kRows) {
    const int count = least(kRows, words.size() - first);
    const float* rows[kRows];
    for (int r = 0; r < count; ++r) rows[r] = weight.rows[words.begin + first + r];
    for (int column = columns.begin; column < columns.end; column += kPanelColumns) {
      const Range left = outputs_at(weight, column), right = outputs_at(weight, column + kLanes);
      float* to = strip(column)[first];
      for (int r = 0; r < count; ++r, to += kPanelColumns) {
        for (int line = 0; line < kPanelColumns; line += 16)
          prefetch(rows[r] + left.begin + line, kAheadBytes);
        store(to, load_range(rows[r], left));
        store(to + kLanes, load_range(rows[r], right));
      }
    }
  }
}

void multiply_by_dots(const Operand& x, const Plain& weight, Block& block) {
  const int rows = block.rows.size(), tiles = divide_up(rows, kDotRows);
  const float* inputs[kBlockRows];
  for (int r = 0; r < rows; ++r)
    inputs[r] = reinterpret_cast<const float*>(x.words[block.rows.begin + r]);
  const int64_t ahead = kDotOutputs * weight.rows.stride * int64_t{sizeof(float)};
  for (int column = block.columns.begin; column < block.columns.end; column += kLanes) {
    const Range outputs = outputs_at(weight, column);
    if (!outputs.size()) continue;
    const float* weights[kLanes];
    for (int o = 0; o < kLanes; ++o)
      weights[o] = weight.rows[least(outputs.begin + o, outputs.end - 1)];
    const Vec bias = bias_of(weight, outputs);
    for (int tile = 0; tile < tiles; ++tile) {
      const Range part = tiles == 1 ? Range{0, rows} : part_of(rows, tile, tiles);
      with_constant<kDotRows>(part.size(), [&](auto count) {
        dots<count.value>(inputs + part.begin, weights, weight.inputs, ahead, bias,
                          block.sums + part.begin, column - block.columns.begin);
      });
    }
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
