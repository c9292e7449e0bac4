// Two vectors that move together. The gates' arithmetic is one long chain, and the processor does
// not look far enough ahead to overlap two of them unless their instructions alternate.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace fastnmt::cpu::FASTNMT_ISA {

struct Twin {
  Vec low, high;

  Twin() = default;
  Twin(Vec low, Vec high) : low(low), high(high) {}
  Twin(Vec x) : low(x), high(x) {}
  Twin(float x) : Twin(splat(x)) {}

  friend Twin operator+(Twin a, Twin b) { return {a.low + b.low, a.high + b.high}; }
  friend Twin operator-(Twin a, Twin b) { return {a.low - b.low, a.high - b.high}; }
  friend Twin operator*(Twin a, Twin b) { return {a.low * b.low, a.high * b.high}; }
  friend Twin operator/(Twin a, Twin b) { return {a.low / b.low, a.high / b.high}; }
};

inline Twin min(Twin a, Twin b) { return {min(a.low, b.low), min(a.high, b.high)}; }
inline Twin max(Twin a, Twin b) { return {max(a.low, b.low), max(a.high, b.high)}; }
inline Twin fma(Twin a, Twin b, Twin c) {
  return {fma(a.low, b.low, c.low), fma(a.high, b.high, c.high)};
}

// Like AllLanes and FirstLanes, which say how much of the second vector is used.
template <class High = AllLanes>
struct TwinLanes {
  High high;
  Twin get(const float* from) const { return {load(from), high.get(from + kLanes)}; }
  void put(float* to, Twin x) const {
    store(to, x.low);
    high.put(to + kLanes, x.high);
  }
};

}  // namespace fastnmt::cpu::FASTNMT_ISA
