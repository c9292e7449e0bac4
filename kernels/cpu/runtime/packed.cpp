#include "kernels/cpu/runtime/packed.h"

#include <cstring>
#include <limits>
#include <numeric>

namespace fastnmt::cpu {

Packed::Packed(const Kernels& kernels, const Matrix& weight, std::span<const float> bias,
               Range rows, int gates)
    : kernels_(&kernels),
      inputs_(weight.columns),
      units_((rows.end - rows.begin) / gates),
      gates_(gates) {
  const bool int8 = weight.precision() == Precision::kInt8;
  const size_t columns = size_t(padded_units()) * gates;
  panels_.depth = int8 ? int(round_up(inputs_, kWordBytes) / kWordBytes) : inputs_;
  panels_.passes = int8 && kernels.sums_pairs_in_16_bits && !weight.pairs_fit_16_bits() ? 2 : 1;
  const size_t bytes = columns * panels_.passes * panels_.depth * kWordBytes;
  words_ = Buffer<char>(bytes, Pages::kHuge);
  std::memset(words_.data(), 0, bytes);
  // Padding comes out as -inf, and so vanishes from a softmax. Other epilogues never store it.
  bias_.assign(columns, -std::numeric_limits<float>::infinity());
  scales_.resize(int8 ? columns : 0);
  offsets_.resize(int8 ? columns : 0);

  for (int gate = 0; gate < gates; ++gate) {
    for (int unit = 0; unit < units_; ++unit) {
      const int row = rows.begin + gate * units_ + unit;
      const int column = (unit / kColumnGrain * gates + gate) * kColumnGrain + unit % kColumnGrain;
      bias_[column] = bias.empty() ? 0 : bias[row];
      pack_row(weight, row, column);
    }
  }
  panels_.words = words_.data();
  panels_.bias = bias_.data();
  panels_.scales = int8 ? scales_.data() : nullptr;
  panels_.offsets = offsets_.data();
}

void Packed::pack_row(const Matrix& weight, int row, int column) {
  const int inputs = inputs_, width = kernels_->panel_columns;
  const int64_t word_stride = width * kWordBytes, pass_stride = panels_.depth * word_stride;
  char* const to =
      words_.data() + column / width * panels_.passes * pass_stride + column % width * kWordBytes;
  const auto scatter = [&](char* to, const void* from, int64_t bytes) {
    const char* word = static_cast<const char*>(from);
    for (; bytes >= kWordBytes; bytes -= kWordBytes, word += kWordBytes, to += word_stride)
      std::memcpy(to, word, kWordBytes);
    if (bytes) std::memcpy(to, word, bytes);
  };
  if (weight.precision() == Precision::kFp32)
    return scatter(to, &weight.values[int64_t{row} * inputs], inputs * sizeof(float));

  const int8_t* integers = &weight.integers[int64_t{row} * inputs];
  scales_[column] = weight.scales[row];
  offsets_[column] = -kInputZero * std::accumulate(integers, integers + inputs, 0);
  if (panels_.passes == 1) return scatter(to, integers, inputs);
  std::vector<int8_t> half(inputs);
  for (int pass = 0; pass < 2; ++pass) {
    for (int i = 0; i < inputs; ++i) half[i] = int8_t((integers[i] + pass) >> 1);
    scatter(to + pass * pass_stride, half.data(), inputs);
  }
}

Operand Packed::prepare(Context& context, ConstRows x, int rows) const {
  if (!panels_.scales) {
    const int64_t stride = x.stride * int64_t{sizeof(float)};
    return {{reinterpret_cast<const char*>(x.data), stride, x.index}, nullptr, rows};
  }
  const View<uint8_t> bytes = context.quantized.rows(rows, inputs_);
  float* scales = context.scales.reserve(rows);
  for (int row = 0; row < rows; ++row) {
    // The last word's spare bytes meet zero weights, but must not be left undefined.
    std::memset(bytes[row] + (panels_.depth - 1) * kWordBytes, 0, kWordBytes);
    scales[row] = kernels_->quantize(x[row], inputs_, bytes[row]);
  }
  return {{reinterpret_cast<const char*>(bytes.data), bytes.stride}, scales, rows};
}

int Packed::plan(Context& context, int rows, int grain) const {
  const int64_t per_row = int64_t{units_} * gates_ * inputs_;
  context.multiply_adds += per_row * rows;
  // Below four rows, the time goes into reading the weights.
  return context.team->parts(int(round_up(units_, grain) / grain), per_row * std::max(rows, 4));
}

}  // namespace fastnmt::cpu
