// The best k of a row's logits, where k is too large for a heap to be quick.
#pragma once

#include <span>

#include "kernels/cpu/kernels.h"

namespace fastnmt::cpu {

// By value, and then by the lower id. It has no branches.
inline constexpr auto better = [](const Candidate& a, const Candidate& b) {
  return (a.value > b.value) | ((a.value == b.value) & (a.id < b.id));
};

// They fall into bands of value, best first. A band is sorted only when that is asked for.
class Ranking {
 public:
  // `logits` are whole grains, none above `ceiling`, and those at -inf are left out. `scratch` has
  // room for twice as many candidates.
  Ranking(const Kernels& kernels, std::span<const float> logits, int k, float ceiling,
          Candidate* scratch);

  std::span<Candidate> best() const { return best_; }
  void sort();
  void sort_band_of(int index);

 private:
  static constexpr int kBands = 256;

  void sort_band(int band);

  std::span<Candidate> best_;
  int ends_[kBands] = {};
};

}  // namespace fastnmt::cpu
