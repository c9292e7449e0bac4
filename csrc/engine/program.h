// A model's op lists with their shapes checked, for any back end to run.
#pragma once

#include <optional>

#include "csrc/engine/model_file.h"
#include "kernels/cpu/kernels.h"

namespace fastnmt {

using cpu::Activation;

// Tokens in a sentence, not counting EOS. grConv's cost is quadratic in them.
constexpr int kMostTokens = 1024;
constexpr int kMostGrConvTokens = 256;

enum class Op {
  kEmbed,
  kLinear,
  kAdd,
  kConcat,
  kColumns,
  kMaxout,
  kBroadcast,
  kMean,
  kLast,
  kGruCell,
  kGru,
  kGrConv,
  kAdditiveAttention,
  kWeightedSum,
};

// What a value has a row for. `encode` computes the first two kinds, and `step` the others.
enum class Per {
  kToken,
  kSentence,
  kRow,
  kRowAndToken,  // Attention: a row is as wide as its sentence is long.
};

struct Shape {
  Per per;
  int width;
};

// Values are numbered. Each operation uses the fields that fastnmt/ops/functional.py gives it.
struct Node {
  Op op;
  int output;
  int first = -1, second = -1;  // The inputs, in the order of the arguments.
  std::string weight, bias;     // Tensor names. `weight` is also the table or the vector.
  Activation activation = Activation::kNone;
  int start = 0;
  bool reset_after = false, reverse = false, hard = false;
};

struct Program {
  // Throws ModelError for anything that a back end could not run safely.
  explicit Program(const ModelFile& file);

  struct State {
    int value, initial, next;
  };

  std::vector<Shape> shapes;
  std::vector<Node> encode, step;
  Node output_layer;  // The `linear` that gives the logits. It is not in `step`.
  std::vector<State> states;
  std::vector<int> memory;  // The values of `encode` that outlive it.
  std::optional<int> attention;

  int source_vocabulary = 0, target_vocabulary = 0;
  int most_source_tokens = kMostTokens;
  int32_t eos = 0;
  std::vector<int32_t> suppressed;
};

}  // namespace fastnmt
