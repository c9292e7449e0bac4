// Attention: the scores query . key and v . tanh(query + key), their softmax, and the weighted sum.
//
// tanh(q + k) = 1 - 2 / (1 + e^2q e^2k), and softmax ignores the constant. So the exponentials are
// taken once for each query and key, which leaves one product and half a division for each pair.
#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// e^2k saturates at |k| = 43. Against a query within this bound, tanh has saturated by then too.
constexpr float kLargestFactoredQuery = 30;
// 1 / denominator is nothing beyond this, and the product of two still fits a float.
constexpr float kLargestDenominator = 1e15f;
constexpr int kFloatsInLine = 16;
constexpr int kSumRows = kFloatSums / 2 < 8 ? kFloatSums / 2 : 8;

// Writes f(x), then zeros up to attention_stride(width).
template <class F>
void map_padded(const float* x, int width, float* out, F f) {
  for_vectors(0, width,
              [&](int i, auto lanes) { store(out + i, lanes.or_else(f(lanes.get(x + i)), 0)); });
  for (int i = divide_up(width, kLanes) * kLanes; i < attention_stride(width); i += kLanes)
    store(out + i, Vec{});
}

// The sum of v / (1 + q k).
float sum_of_fractions(const float* v, const float* q, const float* k, int size) {
  const auto two_fractions = [&](int i) {
    const auto denominator = [&](int j) {
      return min(splat(kLargestDenominator), fma(load(q + j), load(k + j), splat(1.0f)));
    };
    const Vec a = denominator(i), b = denominator(i + kLanes);
    return fma(load(v + i), b, load(v + i + kLanes) * a) / (a * b);
  };
  Vec even{}, odd{};
  for (int i = 0; i < size; i += 4 * kLanes) {
    even += two_fractions(i);
    odd += two_fractions(i + 2 * kLanes);
  }
  return sum_of(even + odd);
}

bool can_factor(const float* query, int width) {
  Vec largest{};
  for_vectors(0, width,
              [&](int i, auto lanes) { largest = max(abs(lanes.get(query + i)), largest); });
  return max_of(largest) <= kLargestFactoredQuery;
}

float plain_score(const float* v, const float* query, const float* key, int width) {
  Vec sum{};
  for_vectors(0, width, [&](int i, auto lanes) {
    sum = fma(lanes.get(v + i), tanh(lanes.get(query + i) + lanes.get(key + i)), sum);
  });
  return sum_of(sum);
}

// kRows rows of kVectors vectors, from `column`.
template <int kRows, int kVectors, class Lanes>
void mix(const WeightedSumArgs& args, int first_row, int column, Lanes lanes) {
  const float* weights[kRows];
  for (int r = 0; r < kRows; ++r) weights[r] = args.weights[first_row + r];
  Vec sums[kRows][kVectors] = {};
  for (int t = 0; t < args.tokens; ++t) {
    const float* value = args.values.data + t * args.values.stride + column;
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      // Too many strided streams for the hardware.
      if (v * kLanes % kFloatsInLine == 0) __builtin_prefetch(value + (kVectors + v) * kLanes);
      const Vec x = lanes.get(value + v * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[r][v] = fma(splat(weights[r][t]), x, sums[r][v]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors, v = i % kVectors;
    lanes.put(args.out[first_row + r] + column + v * kLanes, sums[r][v]);
  }
}

// Fewer rows take more columns at once, so that as many sums are under way.
template <int kRows, int kVectors = 16>
void weighted_sum_tile(const WeightedSumArgs& args, int first_row, int column = 0) {
  if constexpr (kVectors == 1) {
    for_vectors(column, args.width,
                [&](int i, auto lanes) { mix<kRows, 1>(args, first_row, i, lanes); });
  } else {
    if constexpr (kRows * kVectors <= kFloatSums) {
      for (; column + kVectors * kLanes <= args.width; column += kVectors * kLanes)
        mix<kRows, kVectors>(args, first_row, column, AllLanes{});
    }
    weighted_sum_tile<kRows, kVectors / 2>(args, first_row, column);
  }
}

}  // namespace

void softmax(float* x, int size) {
  Vec largest = splat(-kInfinity), total{};
  for_vectors(0, size, [&](int i, auto lanes) {
    largest = max(lanes.or_else(lanes.get(x + i), -kInfinity), largest);
  });
  const float shift = max_of(largest);
  for_vectors(0, size, [&](int i, auto lanes) {
    const Vec power = lanes.or_else(exp_of_negative(lanes.get(x + i) - shift), 0);
    total += power;
    lanes.put(x + i, power);
  });
  const float share = 1 / sum_of(total);
  for_vectors(0, size, [&](int i, auto lanes) { lanes.put(x + i, lanes.get(x + i) * share); });
}

void additive_scores(const AttentionArgs& args) {
  const int width = args.width;
  const int64_t stride = attention_stride(width);
  float* const vector = args.scratch;
  float* const key = vector + stride;
  float* const queries = key + stride;
  const auto exp_of_twice = [](Vec x) { return exp2(x * (2 * kLog2E)); };

  map_padded(args.vector, width, vector, [](Vec v) { return v * -2.0f; });
  for (int r = 0; r < args.rows; ++r)
    map_padded(args.queries[args.first_row + r], width, queries + r * stride, exp_of_twice);
  for (int t = 0; t < args.tokens; ++t) {
    map_padded(args.keys[t], width, key, exp_of_twice);
    for (int r = 0; r < args.rows; ++r)
      args.out[args.first_row + r][t] = sum_of_fractions(vector, queries + r * stride, key, stride);
  }
  for (int row = args.first_row; row < args.first_row + args.rows; ++row) {
    if (!can_factor(args.queries[row], width)) {
      for (int t = 0; t < args.tokens; ++t)
        args.out[row][t] = plain_score(args.vector, args.queries[row], args.keys[t], width);
    }
  }
}

void dot_scores(const AttentionArgs& args) {
  constexpr int kKeys = 4;  // Independent sums, to hide the additions' latency.
  for (int first = 0; first < args.tokens; first += kKeys) {
    const int count = least(kKeys, args.tokens - first);
    const float* keys[kKeys];
    for (int k = 0; k < kKeys; ++k) keys[k] = args.keys[first + least(k, count - 1)];
    for (int row = args.first_row; row < args.first_row + args.rows; ++row) {
      const float* query = args.queries[row];
      Vec sums[kKeys] = {};
      for_vectors(0, args.width, [&](int i, auto lanes) __attribute__((always_inline)) {
        const Vec x = lanes.get(query + i);
#pragma GCC unroll 4
        for (int k = 0; k < kKeys; ++k) sums[k] = fma(x, lanes.get(keys[k] + i), sums[k]);
      });
#pragma GCC unroll 4
      for (int k = 0; k < kKeys; ++k)
        if (k < count) args.out[row][first + k] = sum_of(sums[k]);
    }
  }
}

void weighted_sum(const WeightedSumArgs& args) {
  const int tiles = divide_up(args.rows, kSumRows);
  for (int i = 0; i < tiles; ++i) {
    const Range part = part_of(args.rows, i, tiles);
    with_constant<kSumRows>(part.end - part.begin, [&](auto rows) {
      weighted_sum_tile<rows.value>(args, args.first_row + part.begin);
    });
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
