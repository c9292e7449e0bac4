// A program's weights on a GPU. They never change after loading.
#pragma once

#include "csrc/engine/cuda/stream.h"
#include "csrc/engine/program.h"

namespace fastnmt::cuda {

// An operation uses those that it needs.
struct NodeWeights {
  Matrix matrix, candidate;  // Cho's GRU has its gates in the first.
  float *bias = nullptr, *vector = nullptr;
  int32_t* spellings = nullptr;
  float* persistent = nullptr;  // A GRU's rounded matrix, if the persistent kernel can run it.
};

class Weights {
 public:
  Weights(const Program& program, ModelFile& file, Type type, const Address& address);

  const NodeWeights& of(const Node& node) const { return nodes_[node.output]; }
  const uint8_t* suppressed() const { return suppressed_; }  // A flag for each token.
  const Stream& stream() const { return stream_; }

 private:
  void load(const Node& node, ModelFile& file);
  Matrix narrow(const std::string& name, std::span<const float> values, int columns);
  void widen(const Matrix& matrix, float* to);

  const Type type_;
  Stream stream_;
  std::vector<NodeWeights> nodes_;
  std::map<std::string, Matrix> matrices_;  // Tied weights are held once.
  uint8_t* suppressed_;
};

}  // namespace fastnmt::cuda
