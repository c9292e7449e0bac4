// Weights, ready for one instruction set's product.
#pragma once

#include <span>

#include "kernels/cpu/runtime/context.h"
#include "kernels/cpu/runtime/matrix.h"

namespace fastnmt::cpu {

// Up to this many rows, a product waits for its weights rather than for the arithmetic.
constexpr int kFewRows = 4;

// With no more inputs than this, quantising a row takes longer than it saves.
constexpr int kMostFp32Inputs = 32;

// How much a matrix is about to be used: `passes` products, of `rows` rows together.
struct Use {
  int64_t passes, rows;
  bool bf16 = false;  // Its products round both factors to bfloat16.

  static Use once(int64_t rows, bool bf16 = false) {
    return {round_up(rows, kBlockRows) / kBlockRows, rows, bf16};
  }
  static Use often(bool bf16) { return once(1 << 20, bf16); }
};

// Word j of a row in bfloat16 holds the inputs j and j + paired_words(inputs). That needs no
// shuffle, whether inputs lie along the rows or across them.
constexpr int paired_words(int inputs) { return (inputs + 1) / 2; }
void pair_along(const Kernels& kernels, ConstRows from, int rows, int inputs, Rows to);
void pair_across(const Kernels& kernels, ConstRows from, int inputs, int columns, Rows to);

inline Operand operand_of(ConstRows words, int rows) {
  return {{reinterpret_cast<const char*>(words.data), words.stride * kWordBytes, words.index},
          nullptr,
          rows};
}

class Packed {
 public:
  Packed() = default;
  // Packs `rows` of `weight`, and of `bias` unless that is empty. The rows are `gates` equal
  // runs, and kColumnGrain of each run are packed in turn.
  Packed(const Kernels& kernels, const Matrix& weight, std::span<const float> bias, Range rows,
         int gates = 1);

  // Stands for `weight` from now on, and packs it only if that pays. Neither may move or change
  // while it is in use.
  void refer(const Kernels& kernels, Team& team, const Plain& weight, Use use);

  // Makes the padding come out as -inf, which `refer` does not. The weights must be packed.
  void hide_padding();

  const Kernels& kernels() const { return *kernels_; }
  const Panels& panels() const { return panels_; }
  int inputs() const { return inputs_; }
  int units() const { return units_; }  // Outputs of each gate.
  int padded_units() const { return int(round_up(units_, kColumnGrain)); }

  int64_t bytes() const {
    return int64_t{units_} * gates_ * panels_.passes * panels_.depth * kWordBytes;
  }

  // `x` in this matrix's precision. Valid until the context prepares another in that slot.
  Operand prepare(Context& context, ConstRows x, int rows, int slot = 0) const;
  // The same, but for bfloat16, in the caller's memory. Rows of `bytes` hold whole words.
  Operand prepare(ConstRows x, int rows, View<uint8_t> bytes, float* scales) const;

  // activation(x times this + addend), on the context's threads. For one gate. With few rows,
  // `backwards` starts at the last columns, which the product before may have left in cache.
  void apply(Context& context, ConstRows x, int rows, ConstRows addend, Rows out,
             Activation activation = Activation::kNone, bool backwards = false) const;

  // Counts a product of `rows` rows, and says how many parts it is worth, in steps of `grain`
  // units.
  int plan(Context& context, int rows, int grain) const;

  // Calls task(units) on the context's threads, for a product of `rows` rows.
  template <class Task>
  void split(Context& context, int rows, const Task& task) const {
    context.team->split(padded_units(), kColumnGrain, plan(context, rows, kColumnGrain),
                        [&](Range units, int) { task(units); });
  }

 private:
  void pack_paired(const Plain& weight, Range units, float* words);
  void mark_padding();
  void pack_row(const Matrix& weight, int row, int column);

  const Kernels* kernels_ = nullptr;
  int inputs_ = 0, units_ = 0, gates_ = 0;
  Plain plain_{};
  Panels panels_{};
  Buffer<char> words_;
  std::vector<float> bias_, scales_;
  std::vector<int32_t> offsets_;
};

}  // namespace fastnmt::cpu
