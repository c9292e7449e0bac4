// The vector type for AVX2 and FMA, with or without VNNI. portable.h documents each function.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr int kLanes = 8;
using Vec = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

// Of 16 registers, two hold weights and one an input.
constexpr int kFloatSums = 12;
constexpr int kInputZero = 128;

inline Vec splat(float x) { return _mm256_set1_ps(x); }
inline Ints splat(int32_t x) { return Ints(_mm256_set1_epi32(x)); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
inline Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }

inline float sum_of(Vec x) {
  __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}

inline float max_of(Vec x) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
}

inline unsigned greater_bits(Vec a, Vec b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

inline Vec evens(Vec a, Vec b) {
  return Vec(_mm256_permute4x64_pd(__m256d(_mm256_shuffle_ps(a, b, 0x88)), 0xD8));
}
inline Vec odds(Vec a, Vec b) {
  return Vec(_mm256_permute4x64_pd(__m256d(_mm256_shuffle_ps(a, b, 0xDD)), 0xD8));
}

inline __m256i first_lanes(int count) { return __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count); }
inline Vec load_first(const float* from, int count) {
  return _mm256_maskload_ps(from, first_lanes(count));
}
inline void store_first(float* to, Vec x, int count) {
  _mm256_maskstore_ps(to, first_lanes(count), x);
}

inline void store_bytes(uint8_t* to, Ints x) {
  const __m256i bytes = _mm256_shuffle_epi8(__m256i(x), _mm256_set1_epi32(0x0C080400));
  _mm_storel_epi64(
      reinterpret_cast<__m128i*>(to),
      _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
}

#ifdef FASTNMT_VNNI_ENCODING
constexpr int kIntSums = kFloatSums;
constexpr bool kSumsPairsIn16Bits = false;
// In assembly, so that cmake/kernels.cmake can change its encoding and nothing else.
inline Ints dot(Ints a, Ints b, Ints sums) {
  asm("%{" FASTNMT_VNNI_ENCODING "%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}
#else
constexpr int kIntSums = kFloatSums - 2;  // `dot` needs two registers.
constexpr bool kSumsPairsIn16Bits = true;
inline Ints dot(Ints a, Ints b, Ints sums) {
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(a), __m256i(b));
  return sums + Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#endif

template <class V>
inline void keep(V& x) {
  asm volatile("" : "+x"(x));
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
