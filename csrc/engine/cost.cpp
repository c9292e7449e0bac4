#include "csrc/engine/cost.h"

#include "csrc/engine/beam.h"
#include "csrc/engine/errors.h"
#include "csrc/engine/program.h"
#include "kernels/cpu/runtime/buffer.h"

namespace fastnmt {
namespace {

// Each limit is an allowance for any model, and so many numbers more for each parameter.
// A tied table is read three times.
constexpr int64_t kFreeWeights = 1 << 24, kWeightsPerParameter = 4;
constexpr int64_t kFreeValues = 1 << 26, kValuesPerParameter = 16;
// Each is a product with the same weights. A spelt word has at most this many characters.
constexpr int kMostWindows = 256;
// The sentences that the search encodes together.
constexpr int kSentences = 32;

constexpr int64_t mebibytes(int64_t numbers) { return numbers * sizeof(float) >> 20; }

struct Survey {
  const ModelFile& file;
  const Program& program;
  Cost cost{file};

  int64_t numbers_in(int value, int rows) const {
    const auto [per, width] = program.shapes[value];
    const int tokens = program.most_source_tokens + 1;
    if (per == Per::kToken) rows = tokens;
    if (per == Per::kSentence) rows = kSentences;
    return rows * cpu::padded_stride<float>(per >= Per::kAttention ? tokens : width);
  }

  void add(const Node& node, int rows) {
    for (const std::string* name : {&node.weight, &node.bias})
      if (!name->empty()) cost.add_tensor(*name, node.op != Op::kEmbed);
    if (node.op == Op::kConvolve) {
      const int room = program.shapes[node.first].width - file.shape(node.weight)[1];
      if (room / node.number >= kMostWindows)
        fail("in ", node.name, ", its window has more than ", kMostWindows, " places");
    }
    // The largest value that it touches bounds its time, as well as its memory. `columns` only
    // points into its input.
    int64_t largest = numbers_in(node.output, rows);
    for (const int input : {node.first, node.second, node.third}) {
      if (input >= 0 && node.op != Op::kColumns)
        largest = std::max(largest, numbers_in(input, rows));
    }
    cost.add_values(largest);
    for (const Node& inner : node.body) add(inner, kSentences);
  }
};

}  // namespace

void Cost::add_tensor(const std::string& name, bool packed) {
  const std::vector<int>& shape = file_.shape(name);
  weights_ += shape.size() == 1
                  ? shape[0]
                  : cpu::round_up(shape[0], packed ? cpu::kColumnGrain : 1) * shape[1];
  if (const int64_t most = kFreeWeights + kWeightsPerParameter * parameters_; weights_ > most) {
    fail("its packed weights need over ", mebibytes(most), " MiB, the limit for ", parameters_,
         " parameters: tensors such as ", name, " are used too often, or have too few rows");
  }
}

void Cost::add_values(int64_t numbers) {
  values_ += numbers;
  if (const int64_t most = kFreeValues + kValuesPerParameter * parameters_; values_ > most) {
    fail("its values need over ", mebibytes(most), " MiB, the limit for ", parameters_,
         " parameters: they are too wide, or too many");
  }
}

void check_cost(const ModelFile& file, const Program& program) {
  Survey survey{file, program};
  for (const auto* list : {&program.encode, &program.step})
    for (const Node& node : *list) survey.add(node, kWidestBeam);
  survey.add(program.output_layer, kWidestBeam);
  // A state is gathered in one buffer while another holds the last step's.
  for (const Program::State& state : program.states)
    survey.cost.add_values(2 * survey.numbers_in(state.value, kWidestBeam));
}

}  // namespace fastnmt
