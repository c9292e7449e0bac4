#pragma once

#include "cuda_runtime.h"

struct __half {
  uint16_t bits;

  __half() = default;
  explicit __half(float x) : bits(std::signbit(x) << 15) {
    if (!(std::abs(x) < 65520)) {
      bits |= std::isnan(x) ? 0x7E00 : 0x7C00;
    } else {
      const int exponent = x == 0 ? -14 : max(std::ilogb(x), -14);
      bits |= ((exponent + 14) << 10) + std::lrint(std::ldexp(std::abs(x), 10 - exponent));
    }
  }
  explicit operator float() const {
    const float size = (bits & 0x7C00) == 0x7C00
                           ? (bits & 0x3FF ? NAN : INFINITY)
                           : __uint_as_float((bits & 0x7FFF) << 13) * 0x1p112f;
    return bits >> 15 ? -size : size;
  }
};
