// exp, sigmoid and tanh, of a Vec or a Twin. NaN goes through all three. The tests hold sigmoid and
// tanh to an absolute error of 3e-7.
#pragma once

#include "kernels/cpu/simd/twin.h"

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr float kInfinity = __builtin_inff();
constexpr float kLog2E = 1.44269504f;
// A float this large has no fraction bits, so adding it rounds to an integer, held in the low bits.
constexpr float kRounder = 0x1.8p23f;

// Moves the low bits into the exponent.
inline Vec as_exponent(Vec x) { return Vec(Unsigned(x) << 23); }
inline Twin as_exponent(Twin x) { return {as_exponent(x.low), as_exponent(x.high)}; }

// 2^x, for |x| <= 126.
template <class V>
inline V exp2_unchecked(V x) {
  const V biased = x + (kRounder + 127);
  const V fraction = x - (biased - (kRounder + 127));
  // Minimax for 2^f on [-0.5, 0.5], exact at zero: relative error 1e-7.
  V power = splat(0.00132647273f);
  power = fma(power, fraction, splat(0.00967151277f));
  power = fma(power, fraction, splat(0.0555073374f));
  power = fma(power, fraction, splat(0.240222421f));
  power = fma(power, fraction, splat(0.693146978f));
  power = fma(power, fraction, splat(1.0f));
  return power * as_exponent(biased);
}

// 2^x, saturating near the ends of float's range.
template <class V>
inline V exp2(V x) {
  return exp2_unchecked(min(splat(125.0f), max(splat(-125.0f), x)));
}

// e^x, for x <= 0.
inline Vec exp_of_negative(Vec x) { return exp2_unchecked(max(splat(-125.0f), x * kLog2E)); }

template <class V>
inline V sigmoid(V x) {
  return 1.0f / (1.0f + exp2(x * -kLog2E));
}

template <class V>
inline V tanh(V x) {
  const V power = exp2(x * (2 * kLog2E));
  return (power - 1.0f) / (power + 1.0f);
}

inline Vec relu(Vec x) { return max(Vec{}, x); }

}  // namespace fastnmt::cpu::FASTNMT_ISA
