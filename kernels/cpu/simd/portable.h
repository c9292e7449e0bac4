// The vector type in the compiler's generic vectors, for any CPU. This file states the contract
// that the other instruction sets meet.
#pragma once

#include <cstdint>

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr int kLanes = 4;
using Vec = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

// Registers that a product may fill with sums, leaving enough for its operands.
constexpr int kFloatSums = 10;
constexpr int kIntSums = 6;
// Added to quantised inputs: 128 makes them unsigned, and 0 leaves them signed.
constexpr int kInputZero = 128;
constexpr bool kSumsPairsIn16Bits = true;

inline Vec splat(float x) { return Vec{x, x, x, x}; }
inline Ints splat(int32_t x) { return Ints{x, x, x, x}; }
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

// Both return NaN if `b` is NaN. If only `a` is, they may return either.
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec min(Vec a, Vec b) { return a < b ? a : b; }

inline float sum_of(Vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
inline float max_of(Vec x) {
  x = max(x, Vec{x[2], x[3], x[0], x[1]});
  return x[0] > x[1] ? x[0] : x[1];
}

// Bit i is set where a[i] > b[i].
inline unsigned greater_bits(Vec a, Vec b) {
  const Ints bits = (a > b) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

// Every other number of `a`, then of `b`.
inline Vec evens(Vec a, Vec b) { return Vec{a[0], a[2], b[0], b[2]}; }
inline Vec odds(Vec a, Vec b) { return Vec{a[1], a[3], b[1], b[3]}; }

// The first 0 < count < kLanes numbers. The other lanes load as zero.
inline Vec load_first(const float* from, int count) {
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
inline void store_first(float* to, Vec x, int count) {
  for (int i = 0; i < count; ++i) to[i] = x[i];
}

// Each lane's lowest byte.
inline void store_bytes(uint8_t* to, Ints x) {
  for (int i = 0; i < kLanes; ++i) to[i] = uint8_t(x[i]);
}

// Adds to each lane the products of the four inputs in `a`, which must be a splat, and its
// four signed bytes in `b`.
// With kSumsPairsIn16Bits, the first two products and the last two must each fit 16 bits.
inline Ints dot(Ints a, Ints b, Ints sums) {
  using Halves = int16_t __attribute__((vector_size(16)));
  using UnsignedHalves = uint16_t __attribute__((vector_size(16)));
  using Unsigned = uint32_t __attribute__((vector_size(16)));
  const Halves low = (Halves(a) & 0xFF) * (Halves(UnsignedHalves(b) << 8) >> 8);
  const Halves high = Halves(UnsignedHalves(a) >> 8) * (Halves(b) >> 8);
  const Ints pairs = Ints(low + high);
  return sums + (Ints(Unsigned(pairs) << 16) >> 16) + (pairs >> 16);
}

// Hides a value from the optimiser.
template <class V>
inline void keep(V& x) {
#if defined(__x86_64__)
  asm volatile("" : "+x"(x));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(x));
#else
  asm volatile("" : "+m"(x));
#endif
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
