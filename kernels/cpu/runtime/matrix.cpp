#include "kernels/cpu/runtime/matrix.h"

#include <algorithm>
#include <cmath>

namespace fastnmt::cpu {
namespace {

constexpr int kLargestPair = 128;  // 255 * 128 < 2^15.

float quantize_row(const float* x, int size, int8_t* out) {
  // A pair within 127 steps is still within 128 after both are rounded.
  float range = 0;
  for (int i = 0; i < size; i += 2) {
    const float a = x[i], b = i + 1 < size ? x[i + 1] : 0;
    range = std::max({range, std::abs(a), std::abs(b), std::abs(a + b)});
  }
  const float scale = std::max(range, 1e-30f) / 127;
  constexpr float kRounder = 0x1.8p23f;  // Has no fraction bits. Unlike lrint, this vectorises.
  for (int i = 0; i < size; ++i) out[i] = int8_t(int((x[i] / scale + kRounder) - kRounder));
  return scale;
}

}  // namespace

void Matrix::read_row(int row, float* out) const {
  const int size = columns;
  const int64_t start = int64_t{row} * size;
  if (precision() == Precision::kFp32) {
    std::copy_n(values.data() + start, size, out);
    return;
  }
  const int8_t* from = integers.data() + start;
  const float scale = scales[row];
  for (int i = 0; i < size; ++i) out[i] = from[i] * scale;
}

void Matrix::convert(Precision wanted) {
  if (wanted == precision()) return;
  Matrix result{rows, columns, {}, {}, {}};
  const int64_t stride = columns;
  if (wanted == Precision::kFp32) {
    result.values.resize(rows * stride);
    for (int row = 0; row < rows; ++row) read_row(row, &result.values[row * stride]);
  } else {
    result.integers.resize(rows * stride);
    result.scales.resize(rows);
    for (int row = 0; row < rows; ++row) {
      result.scales[row] =
          quantize_row(&values[row * stride], columns, &result.integers[row * stride]);
    }
  }
  *this = std::move(result);
}

bool Matrix::pairs_fit_16_bits() const {
  int largest = 0;
  for (int row = 0; row < rows; ++row) {
    const int8_t* x = &integers[int64_t{row} * columns];
    for (int i = 0; i < columns / 2; ++i)
      largest = std::max(largest, std::abs(x[2 * i] + x[2 * i + 1]));
  }
  return largest <= kLargestPair;
}

}  // namespace fastnmt::cpu
