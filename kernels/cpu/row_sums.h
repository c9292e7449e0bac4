// One row's product with a panel of each gate, kept in registers. It sums in the order of the
// other kernels, so it gives their bits.
#pragma once

#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {

// For the panel at `unit`: all of it with TwinLanes, and its first half with AllLanes.
template <int kGates, class Lanes>
struct RowSums {
  decltype(Lanes{}.get(nullptr)) gates[kGates];

  RowSums() = default;

  [[gnu::always_inline]] RowSums(const Panels& weight, int unit, const float* x) {
    const int64_t column = first_column(unit);
    const float* words = reinterpret_cast<const float*>(weight.words) + column * weight.depth;
    const int64_t gate_stride = kColumnGrain * weight.depth;
#pragma GCC unroll 4
    for (int g = 0; g < kGates; ++g)
      gates[g] = Lanes{}.get(weight.bias + column + g * kColumnGrain);
    for (int k = 0; k < weight.depth; ++k, words += kPanelColumns) {
      const Vec value = splat(x[k]);
#pragma GCC unroll 4
      for (int g = 0; g < kGates; ++g)
        gates[g] = fma(value, Lanes{}.get(words + g * gate_stride), gates[g]);
    }
  }

  // In fp32 or int8.
  [[gnu::always_inline]] static RowSums of(const Panels& weight, int unit, const Operand& x) {
    if (!weight.scales) return {weight, unit, reinterpret_cast<const float*>(x.words.data)};
    constexpr int kVectors = sizeof gates[0] / sizeof(Vec);
    const int64_t column = first_column(unit), depth = weight.passes * weight.depth;
    const int32_t* words = reinterpret_cast<const int32_t*>(weight.words) + column * depth;
    Ints sums[kGates][kVectors];
    const auto each = [](auto body) {
#pragma GCC unroll 8
      for (int i = 0; i < kGates * kVectors; ++i) body(i / kVectors, i % kVectors);
    };
    const auto at = [column](int g, int v) { return column + g * kColumnGrain + v * kLanes; };
    each([&](int g, int v) { sums[g][v] = load<Ints>(weight.offsets + at(g, v)); });
    for (int pass = 0; pass < weight.passes; ++pass) {
      for (int k = 0; k < weight.depth; ++k, words += kPanelColumns) {
        const Ints value = splat(load<int32_t>(x.words.data + k * kWordBytes));
        each([&](int g, int v) {
          const Ints weights = load<Ints>(words + g * kColumnGrain * depth + v * kLanes);
          sums[g][v] = dot(value, weights, sums[g][v]);
        });
      }
    }
    float scaled[kGates][kPanelColumns];
    each([&](int g, int v) {
      store(scaled[g] + v * kLanes,
            fma(__builtin_convertvector(sums[g][v], Vec),
                load(weight.scales + at(g, v)) * x.scales[0], load(weight.bias + at(g, v))));
    });
    RowSums result;
#pragma GCC unroll 4
    for (int g = 0; g < kGates; ++g) result.gates[g] = Lanes{}.get(scaled[g]);
    return result;
  }

  auto operator()(int gate) const { return gates[gate]; }

 private:
  static int64_t first_column(int unit) {
    return int64_t{unit} / kColumnGrain * kGates * kColumnGrain + unit % kColumnGrain;
  }
};

}  // namespace fastnmt::cpu::FASTNMT_ISA
