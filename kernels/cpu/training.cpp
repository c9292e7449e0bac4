// What only training needs: the loss, dropout, and additive attention's backward pass.
#include "kernels/cpu/isa.h"

namespace fastnmt::cpu::FASTNMT_ISA {

float cross_entropy(float* logits, int size, int wanted, float smoothing) {
  const float chosen = logits[wanted];
  Vec largest = splat(-kInfinity), sum{}, total{};
  for_vectors(0, size, [&](int i, auto lanes) {
    const Vec x = lanes.get(logits + i);
    largest = max(lanes.or_else(x, -kInfinity), largest);
    sum += x;
  });
  const float shift = max_of(largest);
  for_vectors(0, size, [&](int i, auto lanes) {
    const Vec power = lanes.or_else(exp_of_negative(lanes.get(logits + i) - shift), 0);
    total += power;
    lanes.put(logits + i, power);
  });
  const Vec share = splat(1 / sum_of(total)), even = splat(-smoothing / float(size));
  for_vectors(0, size, [&](int i, auto lanes) {
    lanes.put(logits + i, fma(lanes.get(logits + i), share, even));
  });
  logits[wanted] -= 1 - smoothing;
  return shift + __builtin_logf(sum_of(total)) - (1 - smoothing) * chosen -
         smoothing * sum_of(sum) / float(size);
}

void dropout(const float* x, int size, float share, uint32_t seed, float* out) {
  const uint32_t least_kept = uint32_t(double(share) * 0x1p32);
  const float scale = 1 / (1 - share);
  for_vectors(0, size, [&](int i, auto lanes) {
    // A counter, through rounds of multiplying and folding until every bit depends on every other.
    Unsigned bits = Unsigned(lane_numbers() + i) * 0x9E3779B9u + seed;
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    lanes.put(out + i, lanes.get(x + i) * (bits >= least_kept ? splat(scale) : Vec{}));
  });
}

void additive_backward(const AdditiveBackwardArgs& args) {
  for_vectors(0, args.width, [&](int i, auto lanes) {
    const Vec query = lanes.get(args.query + i), vector = lanes.get(args.vector + i);
    Vec d_query{}, d_vector = lanes.get(args.d_vector + i);
    for (int t = 0; t < args.tokens; ++t) {
      const Vec y = tanh(query + lanes.get(args.keys[t] + i)), d_score = splat(args.d_scores[t]);
      const Vec d_sum = d_score * vector * fma(-y, y, splat(1.0f));
      d_vector = fma(d_score, y, d_vector);
      d_query += d_sum;
      lanes.put(args.d_keys[t] + i, lanes.get(args.d_keys[t] + i) + d_sum);
    }
    lanes.put(args.d_query + i, d_query);
    lanes.put(args.d_vector + i, d_vector);
  });
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
