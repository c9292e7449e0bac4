// Vector exp, sigmoid and tanh. NaN goes through all three. The tests hold sigmoid and tanh to an
// absolute error of 3e-7.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr float kInfinity = __builtin_inff();
constexpr float kLog2E = 1.44269504f;
// A float this large has no fraction bits, so adding it rounds to an integer, held in the low bits.
constexpr float kRounder = 0x1.8p23f;

// 2^x, for |x| <= 126.
inline Vec exp2_unchecked(Vec x) {
  const Vec biased = x + (kRounder + 127);
  const Vec fraction = x - (biased - (kRounder + 127));
  // Minimax for 2^f on [-0.5, 0.5], exact at zero: relative error 1e-7.
  Vec power = splat(0.00132647273f);
  power = fma(power, fraction, splat(0.00967151277f));
  power = fma(power, fraction, splat(0.0555073374f));
  power = fma(power, fraction, splat(0.240222421f));
  power = fma(power, fraction, splat(0.693146978f));
  power = fma(power, fraction, splat(1.0f));
  using Unsigned = uint32_t __attribute__((vector_size(sizeof(Vec))));
  return power * Vec(Unsigned(biased) << 23);
}

// 2^x, saturating near the ends of float's range.
inline Vec exp2(Vec x) { return exp2_unchecked(min(splat(125.0f), max(splat(-125.0f), x))); }

// e^x, for x <= 0.
inline Vec exp_of_negative(Vec x) { return exp2_unchecked(max(splat(-125.0f), x * kLog2E)); }

inline Vec sigmoid(Vec x) { return 1.0f / (1.0f + exp2(x * -kLog2E)); }

inline Vec tanh(Vec x) {
  const Vec power = exp2(x * (2 * kLog2E));
  return (power - 1.0f) / (power + 1.0f);
}

inline Vec relu(Vec x) { return max(Vec{}, x); }

}  // namespace fastnmt::cpu::FASTNMT_ISA
