#include "kernels/cpu/runtime/ranking.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace fastnmt::cpu {
namespace {

// A value that at least k logits are above, and seldom many more; or -inf.
float floor_for(const Kernels& kernels, std::span<const float> logits, int k, float ceiling) {
  constexpr float kFirstDepth = 12, kDeepest = 1e4;
  constexpr int kMostHalvings = 12;  // Ties cannot be split at all.
  const auto count_above = [&](float floor) {
    return kernels.count_above(logits.data(), int(logits.size()), floor);
  };
  float high = ceiling, low = ceiling - kFirstDepth;
  int count = count_above(low);
  for (float depth = 2 * kFirstDepth; count < k; depth *= 2) {
    if (depth > kDeepest) return -std::numeric_limits<float>::infinity();
    high = low, low = ceiling - depth;
    count = count_above(low);
  }
  // A count costs about as much as sorting one candidate for every 128 logits.
  const int enough = k + k / 8 + int(logits.size() / 128);
  for (int i = 0; i < kMostHalvings && count > enough; ++i) {
    const float middle = std::midpoint(low, high);
    if (const int above = count_above(middle); above >= k) {
      low = middle, count = above;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace

Ranking::Ranking(const Kernels& kernels, std::span<const float> logits, int k, float ceiling,
                 Candidate* scratch) {
  const float floor = floor_for(kernels, logits, k, ceiling);
  const int count = kernels.gather_above(logits.data(), int(logits.size()), floor, scratch);
  if (!count) return;
  const std::span found(scratch, count);
  float top = found[0].value, bottom = top;
  for (const auto [value, _] : found) top = std::max(top, value), bottom = std::min(bottom, value);
  // Where the range is too narrow or too wide for a float, NaN puts all in the last band.
  const float range = top - bottom;
  const float scale = range > 1e-30f && range < 1e30f ? kBands / range : NAN;
  const auto band_of = [=](float value) {
    return int(std::min(kBands - 1.0f, (top - value) * scale));
  };

  for (const auto [value, _] : found) ++ends_[band_of(value)];
  std::exclusive_scan(ends_, ends_ + kBands, ends_, 0);
  best_ = {scratch + count, size_t(std::min(k, count))};
  for (const Candidate one : found) best_.data()[ends_[band_of(one.value)]++] = one;
  sort_band_of(int(best_.size()) - 1);
}

void Ranking::sort() {
  for (int band = 0; ends_[band] < std::ssize(best_); ++band) sort_band(band);
}

void Ranking::sort_band_of(int index) {
  sort_band(int(std::upper_bound(ends_, ends_ + kBands, index) - ends_));
}

void Ranking::sort_band(int band) {
  const int begin = band ? ends_[band - 1] : 0;
  if (ends_[band] > begin + 1) std::sort(best_.data() + begin, best_.data() + ends_[band], better);
}

}  // namespace fastnmt::cpu
