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
  kMultiply,
  kMix,
  kIncrement,
  kActivate,
  kLayerNorm,
  kConvolve,
  kConcat,
  kColumns,
  kMaxout,
  kBroadcast,
  kConstant,
  kZeros,
  kMean,
  kFirst,
  kLast,
  kReverse,
  kGruCell,
  kLstmCell,
  kGru,
  kScan,
  kGrConv,
  kAdditiveScores,
  kDotScores,
  kLocationScores,
  kSoftmax,
  kLocalSoftmax,
  kWeightedSum,
  kSelfAttention,
};

// What a value has a row for. `encode` computes the first two kinds, and `step` the others.
enum class Per {
  kToken,
  kSentence,
  kRow,
  // A row of these is as wide as its sentence is long.
  kAttention,
  kScores,  // Right but for a constant in each row, which a softmax ignores.
};

struct Shape {
  Per per;
  int width;
};

// Values are numbered. Each operation uses the fields that fastnmt/ops/functional.py gives it.
struct Node {
  Op op;
  std::string name;  // Its output's, for messages.
  int output;
  int first = -1, second = -1, third = -1;  // The inputs, in the order of the arguments.
  // Tensor names. `weight` is also the table or the vector, and `bias` the spellings.
  std::string weight, bias;
  Activation activation = Activation::kNone;
  int number = 0;  // Its start, step, reach, or the ids that it embeds for each token.
  bool reset_after = false, reverse = false, hard = false, predicted = false;

  // A scan's body treats each sentence as a row, and takes `input` and `previous` to `next`.
  std::vector<Node> body;
  int input = -1, previous = -1, next = -1;
};

struct Program {
  // Throws ModelError for anything that a back end could not run safely.
  explicit Program(const ModelFile& file);
  // Without operations, for a network that runs elsewhere. It fills in the vocabulary and limits.
  Program() = default;

  struct State {
    int value, initial, next;
  };

  std::vector<Shape> shapes;
  std::vector<Node> encode, step;
  Node output_layer;  // The `linear` that gives the logits. It is not in `step`.
  std::vector<State> states;
  std::vector<int> memory;  // The values of `encode` that outlive it.
  std::optional<int> attention;

  int source_vocabulary = 0;  // 0 in a language model, which ignores its source.
  int target_vocabulary = 0;
  int source_width = 1;   // The ids that a source holds for each token.
  bool reads_eos = true;  // Otherwise the model sees each source without its last token.
  int most_source_tokens = kMostTokens, most_target_tokens = kMostTokens;
  int positions = INT32_MAX;  // The most steps that the decoder can take.
  int length_ratio = 0;       // A translation stops at this many tokens for each of its source's.
  int32_t eos = 0;
  std::vector<int32_t> suppressed;
};

// An `embed`'s, checked against its table. Empty if it has none.
std::vector<int32_t> read_spellings(const Node& embed, ModelFile& file);

}  // namespace fastnmt
