// The vector type of the instruction set being compiled, with loads, stores and loops over it.
#pragma once

#if defined(FASTNMT_SIMD_AVX512)
#include "kernels/cpu/simd/avx512.h"
#elif defined(FASTNMT_SIMD_AVX2)
#include "kernels/cpu/simd/avx2.h"
#elif defined(FASTNMT_SIMD_NEON)
#include "kernels/cpu/simd/neon.h"
#else
#include "kernels/cpu/simd/portable.h"
#endif

namespace fastnmt::cpu::FASTNMT_ISA {

template <class T = Vec>
inline T load(const void* from) {
  T x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
inline void store(void* to, T x) {
  __builtin_memcpy(to, &x, sizeof x);
}

inline Vec abs(Vec x) { return Vec(Ints(x) & 0x7FFFFFFF); }

using Unsigned = uint32_t __attribute__((vector_size(sizeof(Vec))));

inline Ints lane_numbers() {
  Ints lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane;
}

// Two bfloat16 in each lane, rounded to the nearest.
inline Vec pair_bf16(Vec low, Vec high) {
  return Vec((Unsigned(low) + 0x8000) >> 16 | ((Unsigned(high) + 0x8000) & 0xFFFF0000));
}

// `sums` plus the products of both halves of each lane.
inline Vec emulated_dot_bf16(Vec a, Vec b, Vec sums) {
  sums = fma(Vec(Unsigned(a) & 0xFFFF0000), Vec(Unsigned(b) & 0xFFFF0000), sums);
  return fma(Vec(Unsigned(a) << 16), Vec(Unsigned(b) << 16), sums);
}

#ifndef FASTNMT_HAS_BF16_DOT
inline bool has_bf16() { return false; }
inline Vec dot_bf16(Vec a, Vec b, Vec sums) { return emulated_dot_bf16(a, b, sums); }
#endif

// How a loop's body reaches memory: through every lane, or through the first few.
struct AllLanes {
  static constexpr int count = kLanes;
  Vec get(const float* from) const { return load(from); }
  void put(float* to, Vec x) const { store(to, x); }
  Vec or_else(Vec x, float) const { return x; }
};

struct FirstLanes {
  int count;
  Vec get(const float* from) const { return load_first(from, count); }
  void put(float* to, Vec x) const { store_first(to, x, count); }
  // `x`, with `filler` in the unused lanes.
  Vec or_else(Vec x, float filler) const { return lane_numbers() < count ? x : splat(filler); }
};

// Calls body(i, lanes) for each vector of [begin, end).
template <class Body>
[[gnu::always_inline]] inline void for_vectors(int begin, int end, Body&& body) {
  int i = begin;
  for (; i + kLanes <= end; i += kLanes) body(i, AllLanes{});
  if (i < end) body(i, FirstLanes{end - i});
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
