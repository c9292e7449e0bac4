#include "kernels/cpu/runtime/ranking.h"

#include <algorithm>
#include <bit>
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

// It rises as the value falls.
uint32_t key_of(Candidate candidate) {
  const auto bits = std::bit_cast<uint32_t>(candidate.value + 0.0f);  // -0 ties with 0.
  return bits ^ (~uint32_t(int32_t(bits) >> 31) >> 1);
}

// A radix sort has no branch to mispredict, and keeps ties in order. Returns where the result is.
Candidate* sort_stably(Candidate* from, int count, Candidate* to) {
  int starts[4][256] = {};
  for (const Candidate candidate : std::span(from, count)) {
    const uint32_t key = key_of(candidate);
    for (int byte = 0; byte < 4; ++byte) ++starts[byte][key >> 8 * byte & 255];
  }
  for (int byte = 0; byte < 4 && count; ++byte) {
    int* const start = starts[byte];
    if (start[key_of(*from) >> 8 * byte & 255] == count) continue;
    std::exclusive_scan(start, start + 256, start, 0);
    for (const Candidate candidate : std::span(from, count))
      to[start[key_of(candidate) >> 8 * byte & 255]++] = candidate;
    std::swap(from, to);
  }
  return from;
}

}  // namespace

std::span<Candidate> rank_best(const Kernels& kernels, std::span<const float> logits, int k,
                               float ceiling, Candidate* scratch) {
  const float floor = floor_for(kernels, logits, k, ceiling);
  const int count = kernels.gather_above(logits.data(), int(logits.size()), floor, scratch);
  return {sort_stably(scratch, count, scratch + count), size_t(std::min(k, count))};
}

}  // namespace fastnmt::cpu
