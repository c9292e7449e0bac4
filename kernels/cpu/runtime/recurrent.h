// GRU and LSTM layers over whole sequences, in PyTorch's conventions. Callers check the shapes, and
// hold a FlushDenormals.
#pragma once

#include <deque>

#include "kernels/cpu/runtime/layers.h"
#include "kernels/cpu/runtime/matmul.h"
#include "kernels/cpu/runtime/schedule.h"

namespace fastnmt::cpu {

struct LayerShape {
  Cell cell;
  int inputs, units, directions;

  int gates() const { return gates_of(cell); }
  int first_gates() const { return cpu::first_gates(cell); }
  int64_t saved_width() const { return int64_t{units} * saved_slots(cell); }
  // Roughly what a forward pass costs, in multiply-adds.
  int64_t work(const Schedule& schedule) const;
};

// One direction's parameters, or their gradients. Any that is not there or not wanted is null.
template <class T>
struct Parameters {
  View<T> input, state;
  T *input_bias = nullptr, *state_bias = nullptr;
};

// One direction's matrices, ready for their products.
struct Weights {
  Packed input, state, candidate;  // The last only with the reset before.

  static Weights freeze(const Kernels& kernels, const LayerShape& shape,
                        const Parameters<const float>& parameters, Precision precision);
  // Whether the kernel `small_layer` suits them.
  bool are_small(const LayerShape& shape) const;
};

// The kernel `cell`, after `project` if there is a projection. `backwards` starts at the last
// units, whose weights the sweep before may have left in cache.
void sweep_cell(const Kernels& kernels, const ProjectArgs* projection, const CellArgs& args,
                Range units, bool backwards);

// A direction's states for the batch. The cell is an LSTM's. As an input, null means zeros.
template <class T>
struct States {
  View<T> state, cell;
};

struct Layer {
  LayerShape shape;
  const Weights* frozen;            // For each direction; or null, and then
  Parameters<const float> live[2];  // these are read afresh.
};

struct ForwardCall {
  Sequence<const float> x;
  Sequence<const uint8_t> resets;  // Optional.
  States<const float> initial[2];
  Sequence<float> out;  // Optional. The directions lie side by side, and padding gets zeros.
  States<float> final[2];
  Rows saved[2];  // Optional: `saved_width` for each of the schedule's tokens.
};

struct BackwardCall {
  Sequence<const float> x;
  Sequence<const uint8_t> resets;
  ConstRows saved[2];
  Sequence<const float> d_out;  // Optional.
  States<const float> d_final[2];
  float* d_x;  // Optional, and dense.
  States<float> d_initial[2];
  bool wants_d_initial;  // If not, `d_initial` is only scratch.
  Parameters<float> d_parameters[2];
};

// Scratch for one caller's layers. It is worth keeping between calls.
class Workspace {
 public:
  void forward(const Kernels& kernels, Team& team, const Layer& layer, const Schedule& schedule,
               const ForwardCall& call);
  // For live layers.
  void backward(const Kernels& kernels, Team& team, const Layer& layer, const Schedule& schedule,
                const BackwardCall& call);

  struct Direction {
    Weights live;
    std::deque<Context> lanes;
    Context context;
    Matmul matmul;

    // How many lanes of rows a team should divide into; the threads of a lane share each product.
    int plan_lanes(const Team& team, const LayerShape& shape, int64_t state_bytes,
                   const Schedule& schedule);
  };

  // Flips with each call, so that one step at a time also sweeps the weights to and fro.
  bool turned = false;

 private:
  Direction directions_[2];
};

}  // namespace fastnmt::cpu
