// A recurrent step, once its products are known. A GRU:
//   r = sigmoid(x_r + U_r h)    z = sigmoid(x_z + U_z h)    h' = z h + (1 - z) n
//   n = tanh(x_n + r (U_n h)) with the reset after, or tanh(x_n + U_n (r h)) with it before.
// An LSTM, where g is a tanh and the other gates are sigmoids of x + U h:
//   c' = f c + i g    h' = o tanh(c')
#pragma once

#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr int gates_in(Stage stage) {
  return stage == Stage::kLstm ? 4 : stage == Stage::kGru ? 3 : stage == Stage::kGruGates ? 2 : 1;
}

// One row's part of CellArgs, each at the same unit.
struct Units {
  const float* state;
  float *memory, *out, *copy, *saved;
  int64_t width;
};

// input(gate) and sum(gate) give the two products. `outer` reaches `copy` and `saved`, and `inner`
// the rest.
template <Stage kStage>
[[gnu::always_inline]] inline void advance(const Units& at, auto input, auto sum, auto inner,
                                           auto outer) {
  const auto save = [&](int slot, auto... values) {
    if (at.saved) (outer.put(at.saved + at.width * slot++, values), ...);
  };
  const auto finish = [&](auto state) {
    inner.put(at.out, state);
    if (at.copy) outer.put(at.copy, state);
  };
  const auto h = inner.get(at.state);
  if constexpr (kStage == Stage::kLstm) {
    const auto i = sigmoid(input(0) + sum(0)), g = tanh(input(2) + sum(2));
    const auto f = sigmoid(input(1) + sum(1)), o = sigmoid(input(3) + sum(3));
    const auto before = inner.get(at.memory), after = fma(f, before, i * g);
    finish(o * tanh(after));
    inner.put(at.memory, after);
    save(0, h, i, f, g, o, before);
  } else if constexpr (kStage == Stage::kGruCandidate) {
    const auto n = tanh(input(2) + sum(0));
    finish(fma(inner.get(at.memory), h - n, n));
    save(3, n);
  } else {
    const auto r = sigmoid(input(0) + sum(0)), z = sigmoid(input(1) + sum(1));
    if constexpr (kStage == Stage::kGru) {
      const auto scaled = sum(2), n = tanh(fma(r, scaled, input(2)));
      finish(fma(z, h - n, n));
      save(0, h, r, z, n, scaled);
    } else {
      inner.put(at.out, r * h);
      inner.put(at.memory, z);
      save(0, h, r, z);
      save(kSavedResetState, r * h);
    }
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
