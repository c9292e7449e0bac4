#include "kernels/cpu/runtime/packed.h"

#include <cstring>
#include <limits>
#include <numeric>

namespace fastnmt::cpu {

void pair_along(const Kernels& kernels, ConstRows from, int rows, int inputs, Rows to) {
  const int words = paired_words(inputs);
  for (int row = 0; row < rows; ++row)
    kernels.pair(from[row], from[row] + words, words, inputs - words, to[row]);
}

void pair_across(const Kernels& kernels, ConstRows from, int inputs, int columns, Rows to) {
  for (int word = 0, words = paired_words(inputs); word < words; ++word) {
    const bool has_high = word + words < inputs;
    kernels.pair(from[word], from[word + has_high * words], columns, has_high * columns, to[word]);
  }
}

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
  mark_padding();
}

void Packed::hide_padding() {
  std::fill(bias_.begin() + units_, bias_.end(), -std::numeric_limits<float>::infinity());
}

// A softmax reads its padding, so this is only for the gates of cells.
void Packed::mark_padding() {
  panels_.last_units = gates_ > 1 ? units_ % kColumnGrain : 0;
  panels_.last_block = (padded_units() - kColumnGrain) * gates_;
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
  offsets_[column] = -kernels_->input_zero * std::accumulate(integers, integers + inputs, 0);
  if (panels_.passes == 1) return scatter(to, integers, inputs);
  std::vector<int8_t> half(inputs);
  for (int pass = 0; pass < 2; ++pass) {
    for (int i = 0; i < inputs; ++i) half[i] = int8_t((integers[i] + pass) >> 1);
    scatter(to + pass * pass_stride, half.data(), inputs);
  }
}

void Packed::refer(const Kernels& kernels, Team& team, const Plain& weight, Use use) {
  kernels_ = &kernels;
  inputs_ = weight.inputs, units_ = weight.units, gates_ = weight.gates;
  plain_ = weight;
  panels_ = {.depth = inputs_, .passes = 1, .plain = &plain_};
  // With long rows and so few of them, either layout waits for the same cache.
  const bool streams = use.rows <= 2 * use.passes && inputs_ >= 512;
  const bool by_dots = !weight.by_input && (streams || dots_are_cheaper(use.rows, inputs_));
  if (!use.bf16 && (use.passes <= 1 || by_dots)) return;

  const int64_t columns = int64_t{padded_units()} * gates_;
  const int depth = use.bf16 ? paired_words(inputs_) : inputs_;
  char* words = words_.reserve(columns * depth * kWordBytes, Pages::kHuge);
  bias_.resize(columns);
  // Each thread packs the units that a split product will give it.
  constexpr int kWorkToPack = 8;
  const int parts = team.parts(padded_units() / kColumnGrain, kWorkToPack * columns * inputs_);
  team.split(padded_units(), kColumnGrain, parts, [&](Range units, int) {
    if (use.bf16) return pack_paired(weight, units, reinterpret_cast<float*>(words));
    const int first = units.begin * gates_;
    kernels.pack(weight, {first, units.end * gates_}, {0, inputs_},
                 reinterpret_cast<float*>(words) + int64_t{first} * inputs_, &bias_[first]);
  });
  panels_ = {.words = words, .depth = depth, .passes = 1, .bias = bias_.data(), .bf16 = use.bf16};
  mark_padding();
}

// A few units at a time are paired into a small matrix of words, which packs as floats do.
void Packed::pack_paired(const Plain& weight, Range units, float* words) {
  constexpr int kUnits = 4 * kColumnGrain;
  const int depth = paired_words(inputs_);
  Buffer<float> scratch;
  std::vector<float> bias;
  for (int first = units.begin; first < units.end; first += kUnits) {
    const int count = std::min({kUnits, units.end - first, units_ - first});
    const Rows paired =
        weight.by_input ? scratch.rows(depth, gates_ * count) : scratch.rows(gates_ * count, depth);
    bias.clear();
    for (int gate = 0; gate < gates_; ++gate) {
      const int output = gate * units_ + first;
      if (weight.by_input) {
        pair_across(*kernels_, weight.rows.from(0, output), inputs_, count,
                    paired.from(0, gate * count));
      } else {
        pair_along(*kernels_, weight.rows.from(output), count, inputs_, paired.from(gate * count));
      }
      if (weight.bias) bias.insert(bias.end(), weight.bias + output, weight.bias + output + count);
    }
    kernels_->pack(
        {paired, weight.by_input, depth, count, gates_, weight.bias ? bias.data() : nullptr},
        {0, int(round_up(count, kColumnGrain)) * gates_}, {0, depth},
        words + int64_t{first} * gates_ * depth, &bias_[first * gates_]);
  }
}

void Packed::apply(Context& context, ConstRows x, int rows, ConstRows addend, Rows out,
                   Activation activation, bool backwards) const {
  const LinearArgs args{prepare(context, x, rows), panels_, units_, addend, activation, out};
  // By rows where each thread then has whole blocks of them, or too few columns to share.
  const int threads = context.team->parts(rows, int64_t{rows} * units_ * inputs_);
  if (threads == 1 || panels_.scales ||
      (rows < threads * kBlockRows && units_ >= threads * kColumnGrain)) {
    return split(context, rows, [&](Range columns) {
      if (!backwards || rows > kFewRows) return kernels_->linear(args, columns);
      for (int end = columns.end; end > columns.begin; end -= kBlockColumns)
        kernels_->linear(args, {std::max(columns.begin, end - kBlockColumns), end});
    });
  }
  context.multiply_adds += int64_t{rows} * units_ * inputs_;
  context.team->split(rows, 1, threads, [&](Range part, int) {
    kernels_->linear({{args.x.words.from(part.begin), nullptr, part.size()},
                      panels_,
                      units_,
                      addend.from(part.begin),
                      activation,
                      out.from(part.begin)},
                     {0, padded_units()});
  });
}

Operand Packed::prepare(Context& context, ConstRows x, int rows, int slot) const {
  if (panels_.bf16) {
    const Rows words = context.quantized[slot].words.rows(rows, panels_.depth);
    const int parts = context.team->parts(rows, int64_t{rows} * inputs_ * 4);
    context.team->split(rows, 1, parts, [&](Range part, int) {
      pair_along(*kernels_, x.from(part.begin), part.size(), inputs_, words.from(part.begin));
    });
    return operand_of(words, rows);
  }
  if (!panels_.scales) return operand_of(x, rows);
  Quantized& room = context.quantized[slot];
  return prepare(x, rows, room.bytes.rows(rows, inputs_), room.scales.reserve(rows));
}

Operand Packed::prepare(ConstRows x, int rows, View<uint8_t> bytes, float* scales) const {
  if (!panels_.scales) return operand_of(x, rows);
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
  return context.team->parts(int(round_up(units_, grain) / grain),
                             per_row * std::max(rows, kFewRows));
}

}  // namespace fastnmt::cpu
