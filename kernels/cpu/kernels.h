// The CPU kernels: single-threaded arithmetic on raw buffers, compiled once per instruction set.
//
// With packed weights, every output is summed in one fixed order, so its bits do not depend on the
// other rows or on how the columns are split between calls. No kernel touches memory past a row's
// width. An output may be its own addend, but must not overlap other inputs. runtime/ owns memory
// and threads and is what other code calls.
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
  // What is left from a row and a column on. A null view stays null.
  [[gnu::always_inline]] View from(int64_t row, int64_t column = 0) const {
    if (!data) return {};
    return index ? View{data + column, stride, index + row}
                 : View{data + row * stride + column, stride};
  }
};
using Rows = View<float>;
using ConstRows = View<const float>;

struct Range {
  int begin, end;

  [[gnu::always_inline]] constexpr int size() const { return end - begin; }
};

// Packed columns come in multiples of the widest panel, and so must the ranges given to kernels.
constexpr int kColumnGrain = 32;
// Columns multiplied before an epilogue runs: the three gates of kColumnGrain GRU units.
constexpr int kBlockColumns = 3 * kColumnGrain;
// Rows multiplied by a panel while it is in cache. With 512 words of each, they fill half of the
// smallest L2 (512 KiB) that we tune for.
constexpr int kBlockRows = 128;
// Logits that share one partial log-sum-exp. Fixed, so that threads do not change the sum.
constexpr int kSegmentColumns = 4 * kBlockColumns;
// Products advance a word at a time: one float, two bfloat16, or four 8-bit integers.
constexpr int kWordBytes = 4;

// The left side of a product: floats, or the output of `quantize` with one scale a stored row.
struct Operand {
  View<const char> words;
  const float* scales;
  int rows;
};

// Weights as their owner keeps them. The outputs are `gates` equal runs of `units`; as columns of a
// product, kColumnGrain of each run come in turn.
struct Plain {
  ConstRows rows;  // One for each output, or for each input.
  bool by_input;
  int inputs, units, gates = 1;
  const float* bias = nullptr;
};

// Whether `rows` rows are better served by dot products along plain rows of outputs, each ending in
// a horizontal sum, than by transposing those rows into panels.
[[gnu::always_inline]] constexpr bool dots_are_cheaper(int64_t rows, int64_t inputs) {
  return rows * (225 + inputs) < 30 * inputs;
}

// The right side: words[panel][pass][depth][panel_columns], and one number a column in the rest.
struct Panels {
  const char* words;
  int depth;
  int passes;  // 2 where int8 weights are split in halves so that no 16-bit sum overflows.
  const float* bias;
  const float* scales;     // Null for fp32.
  const int32_t* offsets;  // int8: what cancels `Kernels::input_zero`.
  const Plain* plain;      // If set, nothing is packed and the rest is unused.
  // Unless 0, each gate has only `last_units` from the column `last_block` on, and the sums of the
  // padding may be left out.
  int last_units, last_block;
  bool bf16;  // Both sides' words come from `pair`.
};

enum class Activation { kNone, kTanh, kRelu, kSigmoid };

// The activations that no product has as an epilogue. docs/model-file.md defines them.
enum class Curve {
  kLeakyRelu,
  kClamp,
  kElu,
  kSoftplus,
  kGelu,
  kGeluTanh,
  kSilu,
  kMish,
  kHardSigmoid,
  kHardSwish,
  kSoftmax,
  kLogSoftmax,
  kGeluBackward,  // For training. The constants are the gradient of GELU's output.
};

struct LinearArgs {
  Operand x;
  Panels weight;
  int width;
  ConstRows addend;  // Optional.
  Activation activation;
  Rows out;
};

// The input's product for a cell: `gates` runs of `width` in each row, `gate_stride` apart.
struct ProjectArgs {
  Operand x;
  Panels weight;
  int gates, width, gate_stride;
  Rows out;
};

enum class Stage {
  kGru,           // Reset after: the whole step. The gates are r, z and the candidate.
  kGruGates,      // Reset before, first half: r * state to `out`, and z to `memory`.
  kGruCandidate,  // Reset before, second half. `x` is r * state, for every row.
  kLstm,          // The gates are i, f, g and o. `memory` is the cell, updated in place.
};

// What a step keeps for the backward pass, `width` each. A GRU keeps the state before it, r, z, the
// candidate, and what r scales (reset after) or r * state (before). An LSTM keeps the state before
// it, i, f, g, o and the cell before it.
constexpr int kGruSaved = 5, kLstmSaved = 6;
constexpr int kSavedResetState = 4;

struct CellArgs {
  Stage stage;
  Operand x;
  Panels weight;
  int rows, width;
  ConstRows gates;  // The input's product.
  int gate_stride;
  ConstRows state;
  const int32_t* state_of;  // Each row's row of `state`, where rows share states; or null.
  Rows memory;
  Rows out;
  Rows copy, saved;  // Optional. `copy` gets the new state too.
};

// Consecutive steps of the same rows, with packed fp32 weights. Each `_step` is from one to the
// next. `states`, `memory` and `reset_states` are padded to whole cache lines.
struct SmallLayerArgs {
  Stage stage;  // The first.
  Panels input, state, candidate;
  int steps, rows, width;
  ConstRows x;
  Rows states[2];  // Before even steps, and before odd ones.
  Rows memory, reset_states, copy, saved;
  int64_t x_step, copy_step, saved_step;
};

// A stage's backward pass, without the product that takes `d_state_gates` back to the state.
struct CellBackwardArgs {
  Stage stage;
  int rows, width;
  ConstRows saved;
  ConstRows d_out;     // Optional.
  Rows d_state;        // From the later step; replaced by the part that bypasses the product.
  Rows d_memory;       // kLstm: likewise for the cell. kGruGates: the gradient of r * state.
  Rows d_gates;        // Of the input's product.
  Rows d_state_gates;  // kGru only. In the other stages it equals `d_gates`.
};

struct GrConvArgs {
  Operand x;  // The same rows as `pairs`.
  Panels weight;
  int width;
  ConstRows pairs;  // The left child, then the right.
  ConstRows gates;  // The shares of the new value, the left child and the right child.
  Rows out;
  Rows news;  // Optional: the new values, for the backward pass.
};

// All of a level's backward pass but its products.
struct GrConvBackwardArgs {
  int rows, width;
  bool hard;
  ConstRows pairs, news;
  ConstRows gates;           // Soft, even if the level used only the largest.
  ConstRows d_out, d_gates;  // The second is optional.
  Rows d_sums;               // Of the product: the new value, then the three gates.
  Rows d_pairs;              // Added to. Neighbours overlap.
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

// One row's gradients, from those of its additive scores.
struct AdditiveBackwardArgs {
  const float *query, *vector, *d_scores;
  ConstRows keys;
  int tokens, width;
  float* d_query;
  Rows d_keys;      // Added to.
  float* d_vector;  // Likewise.
};

struct WeightedSumArgs {
  ConstRows weights, values;
  int first_row, rows, tokens, width;
  Rows out;
};

// One query's scaled dot-product attention, with width / head_size heads.
struct HeadsArgs {
  const float* query;
  ConstRows cache;  // For each token: `width` of its key, then as many of its value.
  int tokens, width, head_size;
  float* weights;  // Scratch: `tokens`, padded to whole cache lines.
  float* out;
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
  Rows logits;    // If set, it gets every column, and only the partials are computed beside it.
};

struct Kernels {
  const char* name;
  int panel_columns;
  int input_zero;  // Added to quantised inputs, where the set multiplies them as unsigned.
  bool sums_pairs_in_16_bits;
  bool (*has_bf16)();  // Otherwise products in bfloat16 are emulated, slowly.

  // Writes `width` bytes, and returns what one step of them is worth.
  float (*quantize)(const float* x, int width, uint8_t* out);
  // Writes `width` words of two bfloat16: low[i], and high[i] or zero from `highs` on.
  void (*pair)(const float* low, const float* high, int width, int highs, float* out);
  void (*linear)(const LinearArgs&, Range columns);
  // Writes the panels and the bias of `columns`, from the start of both, for the inputs `words`.
  void (*pack)(const Plain&, Range columns, Range words, float* panels, float* bias);
  // Pads the rows of `to` with zeros, to whole vectors.
  void (*transpose)(ConstRows from, int rows, int columns, Rows to);
  void (*add_rows)(ConstRows x, int rows, int width, float* total);
  void (*project)(const ProjectArgs&, Range units);
  void (*cell)(const CellArgs&, Range units);
  // Both, for all the units of one row, in packed fp32 or int8, without `copy` or `saved`. The
  // projection is optional, and keeps only what kGruCandidate needs. `memory` is never null.
  void (*row_cell)(const ProjectArgs*, const CellArgs&, bool backwards);
  void (*small_layer)(const SmallLayerArgs&);
  void (*cell_backward)(const CellBackwardArgs&);
  void (*grconv)(const GrConvArgs&, Range columns);
  void (*grconv_backward)(const GrConvBackwardArgs&);
  void (*softmax)(float* x, int size);
  void (*activate)(Activation, const float* x, int size, float* out);
  void (*layer_norm)(const float* x, const float* weight, const float* bias, int size, float* out);
  // `layer_norm` with any epsilon.
  void (*normalize)(const float* x, const float* weight, const float* bias, float epsilon, int size,
                    float* out);
  // `constants` are the curve's; for kLeakyRelu and kGeluBackward, one for each of `size`.
  void (*curve)(Curve, const float* constants, const float* x, int size, float* out);
  void (*additive_scores)(const AttentionArgs&);  // Each row's, less a constant.
  void (*dot_scores)(const AttentionArgs&);       // Needs no vector and no scratch.
  void (*additive_backward)(const AdditiveBackwardArgs&);
  // Returns a row's smoothed cross-entropy, and replaces its logits by their gradient.
  float (*cross_entropy)(float* logits, int size, int wanted, float smoothing);
  // The same `seed` drops the same places.
  void (*dropout)(const float* x, int size, float share, uint32_t seed, float* out);
  void (*weighted_sum)(const WeightedSumArgs&);
  void (*attend)(const HeadsArgs&);
  void (*select)(const SelectArgs&, Range columns);  // `columns` begins at a segment.
  // Offers a row of logits, padded with -inf to whole grains.
  void (*offer)(const float* logits, Range columns, const uint8_t* banned, Shortlist&);
  // Of such a row: how many are above `floor`, and those themselves, in order of id.
  int (*count_above)(const float* logits, int size, float floor);
  int (*gather_above)(const float* logits, int size, float floor, Candidate* out);
  // total = log(exp(total - total_shift) + exp(x - x_shift)).
  void (*mix)(const float* x, float x_shift, float* total, float total_shift, int size);
  // weights = exp((logits - their maximum) * scale), and the sum of each grain of them. The logits
  // are whole grains, and -inf weighs exactly nothing.
  void (*weigh)(const float* logits, int size, float scale, float* weights, float* sums);
  // Runs the products' inner instruction on registers alone. Returns the multiply-adds done.
  int64_t (*spin)(bool int8, int64_t rounds);
};

}  // namespace fastnmt::cpu
