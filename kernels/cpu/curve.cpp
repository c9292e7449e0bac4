// Activations beyond tanh, ReLU and the sigmoid. NaN goes through all of them.
#include "kernels/cpu/stream.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

Vec clamp(Vec x, float low, float high) { return min(splat(high), max(splat(low), x)); }
Vec hard_sigmoid(Vec x) { return clamp(x + 3.0f, 0, 6) / 6.0f; }

// log(1 + e^x). With u = e^-|x|, log(1 + u) is 2 atanh(s), whose series is short: s <= 1/3.
Vec softplus(Vec x) {
  const Vec u = exp_of_negative(-abs(x)), s = u / (u + 2.0f);
  Vec series{};
  for (int power = 13; power > 0; power -= 2) series = fma(series, s * s, splat(2.0f / power));
  return fma(series, s, relu(x));
}

// The normal distribution function, by Abramowitz and Stegun's 7.1.26: absolute error 1e-7.
Vec normal_cdf(Vec x) {
  constexpr float kTerms[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f,
                              0.254829592f};
  const Vec z = abs(x) * 0.707106781f, t = 1.0f / fma(z, splat(0.3275911f), splat(1.0f));
  Vec series{};
  for (const float term : kTerms) series = (series + term) * t;
  const Vec tail = series * exp_of_negative(-z * z) * 0.5f;
  return x < 0.0f ? tail : 1.0f - tail;
}

// tanh(softplus(x)), which is 1 in float from x = 20 on.
Vec tanh_of_softplus(Vec x) {
  const Vec power = exp2(min(splat(20.0f), x) * kLog2E), n = power * (power + 2.0f);
  return n / (n + 2.0f);
}

void distribution(bool logarithm, const float* x, int size, float* out) {
  Vec largest = splat(-kInfinity), total{};
  for_vectors(0, size, [&](int i, auto lanes) {
    largest = max(largest, lanes.or_else(lanes.get(x + i), -kInfinity));
  });
  const float shift = max_of(largest);
  for_vectors(0, size, [&](int i, auto lanes) {
    const Vec shifted = lanes.get(x + i) - shift, power = exp_of_negative(shifted);
    total += lanes.or_else(power, 0);
    lanes.put(out + i, logarithm ? shifted : power);
  });
  const float sum = sum_of(total), log_sum = logarithm ? __builtin_logf(sum) : 0;
  for_vectors(0, size, [&](int i, auto lanes) {
    lanes.put(out + i, logarithm ? lanes.get(out + i) - log_sum : lanes.get(out + i) / sum);
  });
}

}  // namespace

void curve(Curve kind, const float* constants, const float* x, int size, float* out) {
  const auto map = [&](auto f) {
    for_vectors(0, size, [&](int i, auto lanes) { lanes.put(out + i, f(lanes.get(x + i))); });
  };
  switch (kind) {
    case Curve::kLeakyRelu:
      return for_vectors(0, size, [&](int i, auto lanes) {
        const Vec value = lanes.get(x + i);
        lanes.put(out + i, value > 0.0f ? value : value * lanes.get(constants + i));
      });
    case Curve::kClamp:
      return map([low = constants[0], high = constants[1]](Vec v) { return clamp(v, low, high); });
    case Curve::kElu:
      return map([scale = constants[0], alpha = constants[1], rate = constants[2]](Vec v) {
        return (v > 0.0f ? v : (exp2(v * (rate * kLog2E)) - 1.0f) * alpha) * scale;
      });
    case Curve::kSoftplus:
      return map([beta = constants[0], threshold = constants[1]](Vec v) {
        return v * beta > threshold ? v : softplus(v * beta) / beta;
      });
    case Curve::kGelu:
      return map([](Vec v) { return v * normal_cdf(v); });
    case Curve::kGeluBackward:
      return for_vectors(0, size, [&](int i, auto lanes) {
        const Vec v = lanes.get(x + i), z = abs(v) * 0.707106781f;  // Shares normal_cdf's power.
        const Vec density = exp_of_negative(-z * z) * 0.398942280f;
        lanes.put(out + i, lanes.get(constants + i) * fma(v, density, normal_cdf(v)));
      });
    case Curve::kGeluTanh:
      return map([](Vec v) { return v * sigmoid((v + v * v * v * 0.044715f) * 1.59576912f); });
    case Curve::kSilu:
      return map([](Vec v) { return v * sigmoid(v); });
    case Curve::kMish:
      return map([](Vec v) { return v * tanh_of_softplus(v); });
    case Curve::kHardSigmoid:
      return map([](Vec v) { return hard_sigmoid(v); });
    case Curve::kHardSwish:
      return map([](Vec v) { return v * hard_sigmoid(v); });
    case Curve::kSoftmax:
    case Curve::kLogSoftmax:
      return distribution(kind == Curve::kLogSoftmax, x, size, out);
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
