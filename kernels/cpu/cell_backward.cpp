// The derivatives of the steps in gates.h, from what those saved.
#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// In terms of the functions' values.
inline Vec sigmoid_slope(Vec y) { return y * (1.0f - y); }
inline Vec tanh_slope(Vec y) { return fma(-y, y, splat(1.0f)); }

template <Stage kStage>
[[gnu::flatten]] void backward(const CellBackwardArgs& args) {
  const int64_t width = args.width;
  for (int row = 0; row < args.rows; ++row) {
    const auto optional = [&](const auto& rows) { return rows.data ? rows[row] : nullptr; };
    const float *kept = args.saved[row], *d_out = optional(args.d_out);
    float *d_state = args.d_state[row], *d_memory = optional(args.d_memory);
    float *d_gates = args.d_gates[row], *d_state_gates = optional(args.d_state_gates);
    for_vectors(0, args.width, [&](int at, auto lanes) {
      const auto saved = [&](int slot) { return lanes.get(kept + slot * width + at); };
      const auto put = [&](float* gates, int gate, Vec x) {
        lanes.put(gates + gate * width + at, x);
      };
      Vec d_h = lanes.get(d_state + at);
      if (d_out) d_h += lanes.get(d_out + at);

      if constexpr (kStage == Stage::kLstm) {
        const Vec i = saved(1), f = saved(2), g = saved(3), o = saved(4), before = saved(5);
        const Vec squashed = tanh(fma(f, before, i * g));
        const Vec d_c = fma(d_h * o, tanh_slope(squashed), lanes.get(d_memory + at));
        put(d_gates, 0, d_c * g * sigmoid_slope(i));
        put(d_gates, 1, d_c * before * sigmoid_slope(f));
        put(d_gates, 2, d_c * i * tanh_slope(g));
        put(d_gates, 3, d_h * squashed * sigmoid_slope(o));
        lanes.put(d_memory + at, d_c * f);
        lanes.put(d_state + at, Vec{});
      } else if constexpr (kStage == Stage::kGruGates) {
        const Vec r = saved(1), d_reset_state = lanes.get(d_memory + at);
        put(d_gates, 0, d_reset_state * saved(0) * sigmoid_slope(r));
        lanes.put(d_state + at, fma(d_reset_state, r, d_h));
      } else {
        const Vec z = saved(2), n = saved(3);
        const Vec d_z = d_h * (saved(0) - n) * sigmoid_slope(z);
        const Vec d_n = d_h * (1.0f - z) * tanh_slope(n);
        put(d_gates, 1, d_z);
        put(d_gates, 2, d_n);
        lanes.put(d_state + at, d_h * z);
        if constexpr (kStage == Stage::kGru) {
          const Vec r = saved(1), d_r = d_n * saved(4) * sigmoid_slope(r);
          put(d_gates, 0, d_r);
          put(d_state_gates, 0, d_r);
          put(d_state_gates, 1, d_z);
          put(d_state_gates, 2, d_n * r);
        }
      }
    });
  }
}

}  // namespace

void cell_backward(const CellBackwardArgs& args) {
  switch (args.stage) {
    case Stage::kGru:
      return backward<Stage::kGru>(args);
    case Stage::kGruGates:
      return backward<Stage::kGruGates>(args);
    case Stage::kGruCandidate:
      return backward<Stage::kGruCandidate>(args);
    case Stage::kLstm:
      return backward<Stage::kLstm>(args);
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
