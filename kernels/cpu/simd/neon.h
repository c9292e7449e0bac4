// The vector type for 64-bit Arm, with or without the dot-product extension. portable.h documents
// each function.
#pragma once

#include <arm_neon.h>

#include <cstdint>

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr int kLanes = 4;
using Vec = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

// Of 32 registers, a wide tile holds four inputs and one weight; `dot` may need two more.
constexpr int kFloatSums = 24;
constexpr int kIntSums = 24;
// Arm multiplies signed bytes by signed bytes. Inputs stop at -127, so any two products fit 16
// bits.
constexpr int kInputZero = 0;
constexpr bool kSumsPairsIn16Bits = false;

inline Vec splat(float x) { return vdupq_n_f32(x); }
inline Ints splat(int32_t x) { return vdupq_n_s32(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }

inline Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }
inline Vec min(Vec a, Vec b) { return vminq_f32(a, b); }
inline float sum_of(Vec x) { return vaddvq_f32(x); }
inline float max_of(Vec x) { return vmaxvq_f32(x); }
inline unsigned greater_bits(Vec a, Vec b) { return vaddvq_s32((a > b) & Ints{1, 2, 4, 8}); }

inline Vec evens(Vec a, Vec b) { return vuzp1q_f32(a, b); }
inline Vec odds(Vec a, Vec b) { return vuzp2q_f32(a, b); }

inline Vec load_first(const float* from, int count) {
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
inline void store_first(float* to, Vec x, int count) {
  to[0] = x[0];
  if (count > 1) to[1] = x[1];
  if (count > 2) to[2] = x[2];
}

inline void store_bytes(uint8_t* to, Ints x) {
  const int32_t bytes = Ints(vqtbl1q_u8(uint8x16_t(x), uint8x16_t(splat(0x0C080400))))[0];
  __builtin_memcpy(to, &bytes, sizeof bytes);
}

#ifdef FASTNMT_INT8_DOT
// From one lane, so that the splat goes: it would take a vector instruction for every two of these.
inline Ints dot(Ints a, Ints b, Ints sums) {
  asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(b), "w"(a[0]));
  return sums;
}
#else
inline Ints dot(Ints a, Ints b, Ints sums) {
  const int8x16_t x = int8x16_t(a), weights = int8x16_t(b);
  const int16x8_t low = vmull_s8(vget_low_s8(x), vget_low_s8(weights));
  return vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(x, weights)));
}
#endif

template <class V>
inline void keep(V& x) {
  asm volatile("" : "+w"(x));
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
