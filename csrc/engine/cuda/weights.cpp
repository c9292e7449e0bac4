#include "csrc/engine/cuda/weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fastnmt::cuda {
namespace {

constexpr float kLargestFp16 = 65504;

}  // namespace

Weights::Weights(const Program& program, ModelFile& file, Type type, const Address& address)
    : type_(type), stream_(address), nodes_(program.shapes.size()) {
  const Stream::Visit visit(stream_);
  load(program.output_layer, file);
  for (const Node& node : program.encode) load(node, file);
  for (const Node& node : program.step) load(node, file);
  std::vector<uint8_t> flags(program.target_vocabulary);
  for (const int32_t id : program.suppressed) flags[id] = 1;
  suppressed_ = stream_.copy_of(flags);
  stream_.wait("loading the weights");
}

void Weights::load(const Node& node, ModelFile& file) {
  for (const Node& inner : node.body) load(inner, file);
  if (node.weight.empty()) return;
  NodeWeights& own = nodes_[node.output];
  if (node.op == Op::kEmbed) {
    own.spellings = stream_.copy_of(read_spellings(node, file));
  } else if (!node.bias.empty()) {
    own.bias = stream_.copy_of(file.read_floats(node.bias));
  }
  if (file.shape(node.weight).size() == 1) {
    own.vector = stream_.copy_of(file.read_floats(node.weight));
    return;
  }

  const bool gru = node.op == Op::kGru || node.op == Op::kGruCell;
  if (const auto found = matrices_.find(node.weight); found != matrices_.end() && !gru) {
    own.matrix = found->second;
    return;
  }
  const cpu::Matrix stored = file.read_matrix(node.weight, Precision::kFp32);
  const std::span values(stored.values);
  if (gru && !node.reset_after) {
    own.matrix = narrow(node.weight, values.first(values.size() / 3 * 2), stored.columns);
    own.candidate = narrow(node.weight, values.last(values.size() / 3), stored.columns);
  } else {
    own.matrix = matrices_[node.weight] = narrow(node.weight, values, stored.columns);
  }
  if (node.op != Op::kGru || !stream_.holds_gru(stored.columns)) return;
  own.persistent = stream_.allocate<float>(values.size());
  widen(own.matrix, own.persistent);
  if (own.candidate.data) widen(own.candidate, own.persistent + values.size() / 3 * 2);
}

void Weights::widen(const Matrix& matrix, float* to) {
  std::vector<int32_t> rows(matrix.rows);
  std::iota(rows.begin(), rows.end(), 0);
  int32_t* ids = stream_.copy_of(rows);
  stream_.run("loading a GRU", Embed{matrix.rows, 1, matrix, ids, nullptr, {to, matrix.columns}});
  stream_.release(ids);
}

Matrix Weights::narrow(const std::string& name, std::span<const float> values, int columns) {
  const auto too_large = [](float value) { return std::abs(value) > kLargestFp16; };
  if (type_ == Type::kFp16 && std::any_of(values.begin(), values.end(), too_large))
    fail("tensor ", name, " is out of fp16's range; use bf16 or fp32");
  const int rows = int(values.size() / columns), stride = padded(columns);
  const Matrix matrix{stream_.allocate<char>(int64_t{padded(rows)} * stride * bytes_of(type_)),
                      type_, rows, columns, stride};
  float* wide = stream_.copy_of(values);
  stream_.run("loading " + name, Narrow{{wide, columns}, matrix, padded(rows)});
  stream_.release(wide);
  return matrix;
}

}  // namespace fastnmt::cuda
