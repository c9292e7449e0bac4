// What the engine can ask of a GPU. Pointers are to the device's memory, and callers check shapes.
// Values are fp32; only weights, and the other factor of a cuBLAS product, are ever narrower.
#pragma once

#include <cstdint>
#include <variant>

#include "kernels/cuda/persistent_gru.h"

namespace fastnmt::cuda {

enum class Type { kFp32, kFp16, kBf16 };
enum class Activation { kNone, kTanh, kRelu, kSigmoid };

constexpr int bytes_of(Type type) { return type == Type::kFp32 ? 4 : 2; }
// Tensor cores want sizes and strides in multiples of 8.
constexpr int padded(int size) { return (size + 7) / 8 * 8; }

// Row i starts at data + stride * (index ? index[i] : i).
struct Rows {
  float* data = nullptr;
  int64_t stride = 0;
  const int32_t* index = nullptr;

  Rows from(int column) const { return {data + column, stride, index}; }
  Rows at(const int32_t* rows) const { return {data, stride, rows}; }
};

// (padded(rows), stride), with zeros in the padding.
struct Matrix {
  void* data = nullptr;
  Type type = Type::kFp32;
  int rows = 0, columns = 0, stride = 0;
};

// Fills the first `rows` of a matrix, padding included, from x's `to.rows`.
struct Narrow {
  Rows x;
  Matrix to;
  int rows;
};

// Each number of `out` from the same row of the inputs.
struct Pointwise {
  enum class Kind { kActivate, kAdd, kMultiply, kMix, kIncrement, kConcat, kMaxout };
  Kind kind;
  int rows, width;
  Rows out, a, b = {}, c = {};
  Activation activation = Activation::kNone;
  int split = 0;  // The width of a concatenation's first part.
};

// `count` rows of the table side by side: those in `ids`, or each id's in `spellings`.
struct Embed {
  int rows, count;
  Matrix table;
  const int32_t *ids, *spellings;  // An id of -1 gives zeros.
  Rows out;
};

struct LayerNorm {
  int rows, width;
  Rows x;
  const float *weight, *bias;
  Rows out;
};

// Gives each row of a state its parent's next value or, with no parent, its sentence's first.
struct Gather {
  struct State {
    Rows next, initial, out;
    int width;
  };
  int rows, widest, count;
  const State* states;
  const int32_t *parents, *slots;
};

// x weight^T + bias, and what follows it.
struct Product {
  enum class Kind {
    kLinear,        // activation(that + addend)
    kGru,           // x is the state, and `addend` the input's product, here and below.
    kChoGates,      // `out` gets the reset state, and then the update gates.
    kChoCandidate,  // x is what kChoGates gave.
    kLstm,
  };
  // With more rows, cuBLAS multiplies, and a second kernel does the rest.
  static constexpr int kFewRows = 16;

  Kind kind;
  int rows;
  Rows x;
  Matrix weight;
  const float* bias;  // Optional, as is a linear's addend.
  Rows out, addend = {}, state = {};
  Activation activation = Activation::kNone;
  bool keep_larger = false;  // Of the result and what `out` holds.
  // Scratch for cuBLAS: (rows, weight.stride) in the weight's type, and (rows, padded outputs).
  void* narrowed = nullptr;
  Rows sums = {};

  // Then there is no second kernel and no need for `sums`; `out` must have room for the padding.
  bool only_multiplies() const {
    return kind == Kind::kLinear && !bias && !addend.data && !keep_larger && !out.index &&
           activation == Activation::kNone;
  }
};

// A grConv level. Node lefts[i] of `out` comes from row i of `sums`, and that node and the next.
struct Merge {
  int rows, width;
  bool hard;
  const int32_t* lefts;
  const float* bias;  // Optional, and not yet in the sums.
  Rows sums, nodes, out;
};

// Row i reads rows firsts[i] to firsts[i] + lengths[i] of `tokens`.
struct Reading {
  Rows tokens;
  const int32_t *firsts, *lengths;
};

// vector . tanh(query + key), or scale * query . key without a vector.
struct Scores {
  int rows, width;
  Rows query;
  Reading keys;
  const float* vector;
  float scale;
  Rows out;
};

// Makes or changes each row's attention.
struct Weigh {
  enum class Kind { kSoftmax, kLocal, kPredicted, kReverse };
  Kind kind;
  int rows;
  const int32_t* lengths;
  Rows x, out, centre = {};
  int reach = 0;
  Rows report = {};                 // Unless null, a copy for the host,
  const int32_t* wanted = nullptr;  // made if this is not 0.
};

// Without weights, the mean.
struct WeightedSum {
  int rows, width;
  Rows weights;
  Reading values;
  Rows out;
};

// cpu::select, for the rows in `settings`. Results go straight to the host's memory.
struct Select {
  struct Settings {
    int32_t rows, k, unsuppressed, sample;
    float temperature;
    int32_t attention;
  };
  struct Output {
    Rows logits;  // The first member's are overwritten in an ensemble.
    const float* bias;
  };
  struct Candidate {
    float value;
    int32_t id;
  };
  static constexpr int kOverflowed = -1;

  int rows, vocabulary, members;
  const Output* outputs;
  const uint8_t* suppressed;
  const Settings* settings;
  const int32_t *forced, *ban_ends;
  // Each row's bans are sorted, and follow the last's. Up to `rows` of them are in the first list.
  const int32_t *few_bans, *many_bans;
  const double* draws;
  Candidate* candidates;  // k for each row, or one if it is drawn.
  int32_t* counts;        // Or kOverflowed.
};

using Call = std::variant<Narrow, Pointwise, Embed, LayerNorm, Gather, Product, Merge, Scores,
                          Weigh, WeightedSum, Select, GruCall>;

}  // namespace fastnmt::cuda
