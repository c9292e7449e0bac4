// A chain of layers that runs frame by frame, in its caller's memory and on its caller's thread.
#pragma once

#include <memory>

#include "csrc/engine/model_file.h"

namespace fastnmt {

class NetworkLayer;

// Immutable, so threads may share one; each brings its own state. Only the constructor allocates,
// locks, calls the system or throws. Callers check that streams >= 1 and frames >= 0.
class Network {
 public:
  // Throws ModelError, or std::invalid_argument for the instruction set. Keeps nothing of `file`.
  explicit Network(ModelFile& file, const std::string& isa = "");
  Network(Network&&) noexcept;
  ~Network();

  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }
  const char* isa() const { return isa_; }
  // The floats that one stream remembers: each recurrent layer's h, and then an LSTM's c.
  int state_size() const { return state_size_; }
  int64_t multiply_adds() const { return multiply_adds_; }  // For a frame of one stream.

  // A state is aligned as a float is. It starts with (streams, state_size) floats, and the rest is
  // scratch. It holds no pointer, so a copy of its bytes is a state too.
  size_t state_bytes(int streams) const;
  // Comes before the first run. It writes every byte, so that no run meets a fresh page of it.
  void reset(void* state, int streams) const;
  void reset_stream(void* state, int stream) const;
  // x is (frames, streams, inputs) and y is (frames, streams, outputs). They must not overlap.
  void run(void* state, int streams, const float* x, int frames, float* y) const;

  // The same, for callers that keep the two parts of a state apart. Scratch starts as zeros, and
  // may then serve any network.
  size_t scratch_bytes(int streams) const;
  void run(float* states, void* scratch, int streams, const float* x, int frames, float* y) const;

 private:
  std::vector<std::unique_ptr<const NetworkLayer>> layers_;
  const char* isa_;
  int inputs_, outputs_, state_size_ = 0;
  // The widest input or state of any layer, value between two layers, and scratch of one.
  int widest_operand_ = 0, widest_value_ = 0, widest_scratch_ = 0;
  int64_t multiply_adds_ = 0;
};

}  // namespace fastnmt
