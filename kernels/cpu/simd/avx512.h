// The vector type for AVX-512 F and BW, with or without VNNI. portable.h documents each function.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr int kLanes = 16;
using Vec = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

// Of 32 registers, a wide tile holds four inputs and one weight; `dot` may need two more.
constexpr int kFloatSums = 24;
constexpr int kIntSums = 24;
constexpr int kInputZero = 128;

inline Vec splat(float x) { return _mm512_set1_ps(x); }
inline Ints splat(int32_t x) { return Ints(_mm512_set1_epi32(x)); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
inline Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
inline float sum_of(Vec x) { return _mm512_reduce_add_ps(x); }
inline float max_of(Vec x) { return _mm512_reduce_max_ps(x); }
inline unsigned greater_bits(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }

inline Vec evens(Vec a, Vec b) {
  constexpr Ints kPlaces{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return _mm512_permutex2var_ps(a, __m512i(kPlaces), b);
}
inline Vec odds(Vec a, Vec b) {
  constexpr Ints kPlaces{1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return _mm512_permutex2var_ps(a, __m512i(kPlaces), b);
}

inline __mmask16 first_lanes(int count) { return __mmask16((1u << count) - 1); }
inline Vec load_first(const float* from, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
inline void store_first(float* to, Vec x, int count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

inline void store_bytes(uint8_t* to, Ints x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(__m512i(x)));
}

#ifdef __AVX512VNNI__
constexpr bool kSumsPairsIn16Bits = false;
inline Ints dot(Ints a, Ints b, Ints sums) {
  return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
}
#else
constexpr bool kSumsPairsIn16Bits = true;
inline Ints dot(Ints a, Ints b, Ints sums) {
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(a), __m512i(b));
  return sums + Ints(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}
#endif

// In assembly, so that no other instruction of that extension can be chosen by the compiler.
#define FASTNMT_HAS_BF16_DOT
inline bool has_bf16() { return __builtin_cpu_supports("avx512bf16"); }
inline Vec dot_bf16(Vec a, Vec b, Vec sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

template <class V>
inline void keep(V& x) {
  asm volatile("" : "+v"(x));
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
