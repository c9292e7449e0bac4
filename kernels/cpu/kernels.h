// The CPU kernels: single-threaded arithmetic on raw buffers, compiled once per instruction set.
//
// Every output is summed in one fixed order, so its bits do not depend on the other rows or on how
// the columns are split between calls. No kernel touches memory past a row's width, and outputs
// must not overlap inputs. runtime/ owns memory and threads and is what other code calls.
#pragma once

#include <cstdint>

namespace fastnmt::cpu {

// Rows of a matrix, optionally picked through `index`. The members are always inlined: an
// out-of-line copy could come from a file compiled for an instruction set that the machine lacks.
template <class T>
struct View {
  T* data = nullptr;
  int64_t stride = 0;
  const int32_t* index = nullptr;

  [[gnu::always_inline]] T* operator[](int64_t row) const {
    return data + (index ? index[row] : row) * stride;
  }
  [[gnu::always_inline]] operator View<const T>() const { return {data, stride, index}; }
};
using Rows = View<float>;
using ConstRows = View<const float>;

struct Range {
  int begin, end;
};

// Packed columns come in multiples of the widest panel, and so must the ranges given to kernels.
constexpr int kColumnGrain = 32;
// Columns multiplied before an epilogue runs: the three gates of kColumnGrain GRU units.
constexpr int kBlockColumns = 3 * kColumnGrain;
// Logits that share one partial log-sum-exp. Fixed, so that threads do not change the sum.
constexpr int kSegmentColumns = 4 * kBlockColumns;
// Products advance a word at a time: one float, or four 8-bit integers.
constexpr int kWordBytes = 4;
// Quantised inputs are stored unsigned, with this added.
constexpr int kInputZero = 128;

// The left side of a product: floats, or the output of `quantize` with one scale a stored row.
struct Operand {
  View<const char> words;
  const float* scales;
  int rows;
};

// The right side: words[panel][pass][depth][panel_columns], and one number a column in the rest.
struct Panels {
  const char* words;
  int depth;
  int passes;  // 2 where int8 weights are split in halves so that no 16-bit sum overflows.
  const float* bias;
  const float* scales;     // Null for fp32.
  const int32_t* offsets;  // int8: what cancels kInputZero.
};

enum class Activation { kNone, kTanh, kRelu, kSigmoid };

struct LinearArgs {
  Operand x;
  Panels weight;
  int width;
  ConstRows addend;  // Optional.
  Activation activation;
  Rows out;
};

enum class GruStage {
  kResetAfter,  // The whole step. Packed columns: r, z and candidate, kColumnGrain of each in turn.
  kGates,       // Reset before, first half: r * state to `out`, z to `update`. Columns: r, z.
  kCandidate,   // Reset before, second half. `x` is r * state, for every row.
};

struct GruArgs {
  GruStage stage;
  Operand x;
  Panels weight;
  int rows, width;
  ConstRows gates;  // The input's product: r, z and candidate, `width` each.
  ConstRows state;
  const int32_t* state_of;  // Each row's row of `state`, where rows share states; or null.
  Rows update;
  Rows out;
};

struct GrConvArgs {
  Operand x;  // The same rows as `pairs`.
  Panels weight;
  int width;
  ConstRows pairs;  // The left child, then the right.
  ConstRows gates;  // The shares of the new value, the left child and the right child.
  Rows out;
};

struct AttentionArgs {
  ConstRows queries, keys;  // Rows of one sentence, and that sentence's tokens.
  const float* vector;
  int first_row, rows, tokens, width;
  float* scratch;  // (rows + 2) * attention_stride(width) floats.
  Rows out;
};

[[gnu::always_inline]] constexpr int attention_stride(int width) {
  return (width + 2 * kColumnGrain - 1) / (2 * kColumnGrain) * (2 * kColumnGrain);
}

struct WeightedSumArgs {
  ConstRows weights, values;
  int first_row, rows, tokens, width;
  Rows out;
};

struct Candidate {
  float value;
  int32_t id;
};

// One row's best candidates so far, as a heap with the worst on top once it is full.
struct Shortlist {
  Candidate* heap;
  int size, capacity;
  float floor;  // Only values above this can enter.

  // Ids must be offered in rising order; the lower id wins a tie.
  void offer(Candidate candidate);
};

struct SelectArgs {
  Operand x;
  Panels weight;
  const uint8_t* banned;  // For each column.
  Shortlist* shortlists;  // For each row, as are the rest.
  const int32_t* forced;  // The id whose logit goes to `forced_logits`, or -1.
  float* forced_logits;
  Rows partials;  // Two for each segment: its maximum, and the sum of exp(logit - maximum).
};

struct Kernels {
  const char* name;
  int panel_columns;
  bool sums_pairs_in_16_bits;

  // Writes `width` bytes, and returns what one step of them is worth.
  float (*quantize)(const float* x, int width, uint8_t* out);
  void (*linear)(const LinearArgs&, Range columns);
  void (*gru)(const GruArgs&, Range units);
  void (*grconv)(const GrConvArgs&, Range columns);
  void (*softmax)(float* x, int size);
  void (*attention)(const AttentionArgs&);
  void (*weighted_sum)(const WeightedSumArgs&);
  void (*select)(const SelectArgs&, Range columns);  // `columns` begins at a segment.
  // Runs the products' inner instruction on registers alone. Returns the multiply-adds done.
  int64_t (*spin)(bool int8, int64_t rounds);
};

}  // namespace fastnmt::cpu
