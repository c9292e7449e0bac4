// What the sources that are compiled per instruction set share. FASTNMT_ISA names their namespace.
// They use nothing inline from the standard library, for the reason given at `View`.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/math.h"

namespace fastnmt::cpu::FASTNMT_ISA {

constexpr int kPanelColumns = 2 * kLanes;
static_assert(kColumnGrain % kPanelColumns == 0);

constexpr int least(int a, int b) { return a < b ? a : b; }
constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

// Part `i` of `parts` nearly equal parts of [0, size).
constexpr Range part_of(int size, int i, int parts) {
  return {int(int64_t{size} * i / parts), int(int64_t{size} * (i + 1) / parts)};
}

template <int N>
struct Constant {
  static constexpr int value = N;
};

// Calls f(Constant<n>), for 1 <= n <= Most.
template <int Most, class F>
[[gnu::always_inline]] inline void with_constant(int n, F&& f) {
  if constexpr (Most > 1) {
    if (n < Most) return with_constant<Most - 1>(n, f);
  }
  f(Constant<Most>{});
}

float quantize(const float* x, int width, uint8_t* out);
void pair(const float* low, const float* high, int width, int highs, float* out);
void linear(const LinearArgs&, Range columns);
void pack(const Plain&, Range columns, Range words, float* panels, float* bias);
void transpose(ConstRows from, int rows, int columns, Rows to);
void add_rows(ConstRows x, int rows, int width, float* total);
void project(const ProjectArgs&, Range units);
void cell(const CellArgs&, Range units);
void small_layer(const SmallLayerArgs&);
void cell_backward(const CellBackwardArgs&);
void grconv(const GrConvArgs&, Range columns);
void grconv_backward(const GrConvBackwardArgs&);
void softmax(float* x, int size);
void activate(Activation, const float* x, int size, float* out);
void layer_norm(const float* x, const float* weight, const float* bias, int size, float* out);
void additive_scores(const AttentionArgs&);
void dot_scores(const AttentionArgs&);
void additive_backward(const AdditiveBackwardArgs&);
float cross_entropy(float* logits, int size, int wanted, float smoothing);
void dropout(const float* x, int size, float share, uint32_t seed, float* out);
void weighted_sum(const WeightedSumArgs&);
void attend(const HeadsArgs&);
void select(const SelectArgs&, Range columns);
void offer(const float* logits, Range columns, const uint8_t* banned, Shortlist&);
int count_above(const float* logits, int size, float floor);
int gather_above(const float* logits, int size, float floor, Candidate* out);
void mix(const float* x, float x_shift, float* total, float total_shift, int size);
void weigh(const float* logits, int size, float scale, float* weights, float* sums);
int64_t spin(bool int8, int64_t rounds);

}  // namespace fastnmt::cpu::FASTNMT_ISA
