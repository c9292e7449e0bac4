// The layers of a streaming network. Running one allocates nothing.
#pragma once

#include "csrc/engine/model_file.h"
#include "kernels/cpu/runtime/layers.h"

namespace fastnmt {

// A few frames of some streams. Row `frame * streams + stream` of `x` gives that row of `out`.
struct Chunk {
  int frames, streams;
  bool backwards;  // Where a sweep of the weights should start. It changes no result.
  cpu::ConstRows x;
  cpu::Rows out;
  cpu::Rows state;  // The layer's part of each stream's.
  // Scratch for each row: its input and its state in int8, and the layer's `scratch_width` floats.
  cpu::View<uint8_t> bytes;
  float *scales, *scratch;

  int rows() const { return frames * streams; }
};

class NetworkLayer {
 public:
  virtual ~NetworkLayer() = default;
  virtual void run(const Chunk& chunk) const = 0;

  int inputs = 0, outputs = 0, state_size = 0, scratch_width = 0;
  int64_t multiply_adds = 0;
};

using LayerPointer = std::unique_ptr<const NetworkLayer>;

struct Affine {
  Matrix weight;
  std::vector<float> bias;  // Or empty.
};

// The shapes must fit.
LayerPointer linear_layer(const cpu::Kernels& kernels, const Affine& affine,
                          cpu::Activation activation);
LayerPointer recurrent_layer(const cpu::Kernels& kernels, cpu::Cell cell, const Affine& input,
                             const Affine& state);
// Each row from the same row, by f(x, out).
LayerPointer row_layer(int width, std::function<void(const float*, float*)> f);

// The file's op list, checked. It has at least one layer. Throws ModelError.
std::vector<LayerPointer> read_network(ModelFile& file, const cpu::Kernels& kernels);

}  // namespace fastnmt
