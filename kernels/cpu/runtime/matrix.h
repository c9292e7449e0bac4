// Weights as they are stored: row-major, tied to no instruction set.
#pragma once

#include <cstdint>
#include <vector>

namespace fastnmt::cpu {

enum class Precision { kFp32, kInt8 };

// The widest int8 row whose sums fit 32 bits.
constexpr int kMostInputs = 1 << 16;

// One row for each output unit or token. Holds `values`, or `integers` with a scale for each row.
struct Matrix {
  int rows = 0, columns = 0;
  std::vector<float> values;
  std::vector<int8_t> integers;
  std::vector<float> scales;

  Precision precision() const { return scales.empty() ? Precision::kFp32 : Precision::kInt8; }
  void read_row(int row, float* out) const;
  void convert(Precision precision);

  // Whether any unsigned bytes times each aligned pair of integers sum within 16 bits. Quantising
  // makes it so, which costs about half a bit and lets AVX2 multiply without saturating.
  bool pairs_fit_16_bits() const;
};

}  // namespace fastnmt::cpu
