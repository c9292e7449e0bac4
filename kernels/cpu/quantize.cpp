#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {

float quantize(const float* x, int width, uint8_t* out) {
  Vec largest = splat(1e-30f);  // So that a zero row divides safely.
  Ints not_finite{};            // x * 0 is NaN there, which then spoils this row's scale alone.
  for_vectors(0, width, [&](int i, auto lanes) {
    const Vec value = abs(lanes.get(x + i));
    largest = max(value, largest);
    not_finite |= Ints(value * 0.0f);
  });
  const float range = max_of(largest);
  const Vec steps = splat(127 / range);
  for_vectors(0, width, [&](int i, auto lanes) {
    uint8_t bytes[kLanes];
    store_bytes(bytes, Ints(fma(lanes.get(x + i), steps, splat(kRounder + kInputZero))));
    __builtin_memcpy(out + i, bytes, lanes.count);
  });
  return range / 127 + sum_of(Vec(not_finite));
}

void pair(const float* low, const float* high, int width, int highs, float* out) {
  for_vectors(0, highs, [&](int i, auto lanes) {
    lanes.put(out + i, pair_bf16(lanes.get(low + i), lanes.get(high + i)));
  });
  for_vectors(highs, width,
              [&](int i, auto lanes) { lanes.put(out + i, pair_bf16(lanes.get(low + i), Vec{})); });
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
