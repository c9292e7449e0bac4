// A Transformer's attention for one query, over cached keys and values that may lie anywhere.
#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// Lane i is the sum of vectors[i]. It overwrites them.
Vec sums_of(Vec (&vectors)[kLanes]) {
#pragma GCC unroll 4
  for (int count = kLanes / 2; count; count /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      const Vec a = vectors[2 * i], b = vectors[2 * i + 1];
      vectors[i] = evens(a, b) + odds(a, b);
    }
  }
  return vectors[0];
}

void score(const HeadsArgs& args, Range head) {
  const float scale = 1 / __builtin_sqrtf(float(head.size()));
  for_vectors(0, args.tokens, [&](int first, auto tokens) {
    Vec products[kLanes];
    for (int t = 0; t < kLanes; ++t) {
      Vec sum{};
      if (t < tokens.count) {
        const float* key = args.cache[first + t];
        for_vectors(head.begin, head.end, [&](int i, auto lanes) {
          __builtin_prefetch(key + args.width + i);  // Its value.
          sum = fma(lanes.get(args.query + i), lanes.get(key + i), sum);
        });
      }
      products[t] = sum;
    }
    store(args.weights + first, sums_of(products) * scale);
  });
}

void mix_values(const HeadsArgs& args, Range head) {
  const ConstRows values = args.cache.from(0, args.width);
  const auto mix = [&](int column, auto lanes, auto vectors) {
    Vec sums[vectors.value] = {};
    for (int t = 0; t < args.tokens; ++t) {
      const float* value = values[t] + column;
#pragma GCC unroll 4
      for (int v = 0; v < vectors.value; ++v)
        sums[v] = fma(splat(args.weights[t]), lanes.get(value + v * kLanes), sums[v]);
    }
#pragma GCC unroll 4
    for (int v = 0; v < vectors.value; ++v) lanes.put(args.out + column + v * kLanes, sums[v]);
  };
  int column = head.begin;
  for (; column + 4 * kLanes <= head.end; column += 4 * kLanes)
    mix(column, AllLanes{}, Constant<4>{});
  for (; column + 2 * kLanes <= head.end; column += 2 * kLanes)
    mix(column, AllLanes{}, Constant<2>{});
  for_vectors(column, head.end, [&](int i, auto lanes) { mix(i, lanes, Constant<1>{}); });
}

}  // namespace

void attend(const HeadsArgs& args) {
  for (int first = 0; first < args.width; first += args.head_size) {
    const Range head{first, first + args.head_size};
    score(args, head);
    softmax(args.weights, args.tokens);
    mix_values(args, head);
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
