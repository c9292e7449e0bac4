#include "csrc/engine/network_layers.h"

#include <utility>

#include "kernels/cpu/runtime/recurrent.h"

namespace fastnmt {
namespace {

using namespace cpu;

void copy_rows(ConstRows from, int rows, int width, Rows to) {
  for (int row = 0; row < rows; ++row) std::copy_n(from[row], width, to[row]);
}

class LinearLayer : public NetworkLayer {
 public:
  LinearLayer(const Kernels& kernels, const Affine& affine, Activation activation)
      : weight_(kernels, affine.weight, affine.bias, {0, affine.weight.rows}),
        activation_(activation) {
    inputs = affine.weight.columns;
    outputs = affine.weight.rows;
    multiply_adds = int64_t{inputs} * outputs;
  }

  void run(const Chunk& chunk) const override {
    const Operand x = weight_.prepare(chunk.x, chunk.rows(), chunk.bytes, chunk.scales);
    weight_.kernels().linear({x, weight_.panels(), outputs, {}, activation_, chunk.out},
                             {0, weight_.padded_units()});
  }

 private:
  Packed weight_;
  Activation activation_;
};

class RecurrentLayer : public NetworkLayer {
 public:
  RecurrentLayer(const Kernels& kernels, Cell cell, const Affine& input, const Affine& state)
      : kernels_(kernels), cell_(cell) {
    inputs = input.weight.columns;
    outputs = state.weight.columns;
    const int gates = gates_of(cell), first = first_gates(cell);
    weights_.input = {kernels, input.weight, input.bias, {0, gates * outputs}, gates};
    weights_.state = {kernels, state.weight, state.bias, {0, first * outputs}, first};
    if (first < gates)
      weights_.candidate = {kernels, state.weight, state.bias, {first * outputs, gates * outputs}};
    small_ = weights_.are_small({cell, inputs, outputs, 1});
    padded_ = weights_.state.padded_units();
    state_size = cell == Cell::kLstm ? 2 * outputs : outputs;
    // The input's product, and with the reset before, r * state and z.
    scratch_width = int(padded_stride<float>((small_ ? 4 : gates + 2 * (first < gates)) * padded_));
    multiply_adds = int64_t{gates} * outputs * (inputs + outputs);
  }

  void run(const Chunk& chunk) const override { small_ ? run_small(chunk) : run_large(chunk); }

 private:
  // The kernel wants its states padded.
  void run_small(const Chunk& chunk) const {
    const auto part = [&](int i) { return Rows{chunk.scratch + i * padded_, scratch_width}; };
    const bool lstm = cell_ == Cell::kLstm;
    const Rows cells = chunk.state.from(0, outputs);
    copy_rows(chunk.state, chunk.streams, outputs, part(0));
    if (lstm) copy_rows(cells, chunk.streams, outputs, part(2));
    kernels_.small_layer({.stage = first_stage(cell_),
                          .input = weights_.input.panels(),
                          .state = weights_.state.panels(),
                          .candidate = weights_.candidate.panels(),
                          .steps = chunk.frames,
                          .rows = chunk.streams,
                          .width = outputs,
                          .x = chunk.x,
                          .states = {part(0), part(1)},
                          .memory = part(2),
                          .reset_states = part(3),
                          .copy = chunk.out,
                          .x_step = chunk.streams * chunk.x.stride,
                          .copy_step = chunk.streams * chunk.out.stride});
    copy_rows(part(chunk.frames % 2), chunk.streams, outputs, chunk.state);
    if (lstm) copy_rows(part(2), chunk.streams, outputs, cells);
  }

  void run_large(const Chunk& chunk) const {
    const int streams = chunk.streams, rows = chunk.rows(), count = gates_of(cell_);
    const Rows gates{chunk.scratch, scratch_width};
    const ProjectArgs projection{weights_.input.prepare(chunk.x, rows, chunk.bytes, chunk.scales),
                                 weights_.input.panels(),
                                 count,
                                 outputs,
                                 padded_,
                                 gates};
    // The first sweep takes it along, unless that has one row and the projection more.
    const ProjectArgs* pending = &projection;
    if (streams == 1 && rows > 1) kernels_.project(*std::exchange(pending, nullptr), {0, padded_});
    ConstRows before = chunk.state;
    for (int frame = 0; frame < chunk.frames; ++frame) {
      const Rows out = chunk.out.from(frame * streams);
      const bool backwards = streams <= kFewRows && chunk.backwards != frame % 2;
      const auto stage = [&](Stage stage, const Packed& weight, ConstRows x, Rows memory, Rows to) {
        const CellArgs args{
            .stage = stage,
            .x = weight.prepare(x, streams, chunk.bytes.from(rows), chunk.scales + rows),
            .weight = weight.panels(),
            .rows = streams,
            .width = outputs,
            .gates = gates.from(frame * streams),
            .gate_stride = padded_,
            .state = before,
            .memory = memory,
            .out = to};
        const ProjectArgs* first = std::exchange(pending, nullptr);
        if (streams == 1) return kernels_.row_cell(first, args, backwards);
        sweep_cell(kernels_, first, args, {0, padded_}, backwards);
      };
      if (cell_ == Cell::kGruResetBefore) {
        const Rows reset = gates.from(0, count * padded_), update = reset.from(0, padded_);
        stage(Stage::kGruGates, weights_.state, before, update, reset);
        stage(Stage::kGruCandidate, weights_.candidate, reset, update, out);
      } else {
        stage(first_stage(cell_), weights_.state, before, chunk.state.from(0, outputs), out);
      }
      before = out;
    }
    copy_rows(before, streams, outputs, chunk.state);
  }

  const Kernels& kernels_;
  Cell cell_;
  Weights weights_;
  bool small_;
  int padded_;
};

class RowLayer : public NetworkLayer {
 public:
  RowLayer(int width, std::function<void(const float*, float*)> f) : f_(std::move(f)) {
    inputs = outputs = width;
  }

  void run(const Chunk& chunk) const override {
    for (int row = 0; row < chunk.rows(); ++row) f_(chunk.x[row], chunk.out[row]);
  }

 private:
  std::function<void(const float*, float*)> f_;
};

}  // namespace

LayerPointer linear_layer(const Kernels& kernels, const Affine& affine, Activation activation) {
  return std::make_unique<LinearLayer>(kernels, affine, activation);
}

LayerPointer recurrent_layer(const Kernels& kernels, Cell cell, const Affine& input,
                             const Affine& state) {
  return std::make_unique<RecurrentLayer>(kernels, cell, input, state);
}

LayerPointer row_layer(int width, std::function<void(const float*, float*)> f) {
  return std::make_unique<RowLayer>(width, std::move(f));
}

}  // namespace fastnmt
