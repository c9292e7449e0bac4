#include "kernels/cpu/runtime/schedule.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>

namespace fastnmt::cpu {

Schedule Schedule::of_lengths(int steps, std::span<const int64_t> lengths) {
  Schedule result(steps, int(lengths.size()));
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] >= 0 && lengths[i] <= steps) continue;
    throw std::invalid_argument("lengths[" + std::to_string(i) + "] is " +
                                std::to_string(lengths[i]) + "; it must be from 0 to the input's " +
                                std::to_string(steps) + " steps");
  }
  result.order_.resize(lengths.size());
  std::iota(result.order_.begin(), result.order_.end(), 0);
  std::stable_sort(result.order_.begin(), result.order_.end(),
                   [&](int a, int b) { return lengths[a] > lengths[b]; });
  for (const int row : result.order_) result.lengths_.push_back(int(lengths[row]));
  result.first_tokens_.assign(size_t(steps) + 1, 0);
  for (int step = 0, running = result.batch_; step < steps; ++step) {
    while (running && result.lengths_[running - 1] <= step) --running;
    result.first_tokens_[step + 1] = result.first_tokens_[step] + running;
  }
  return result;
}

Schedule Schedule::of_batch_sizes(std::span<const int64_t> sizes, int64_t tokens) {
  if (sizes.empty() || sizes.back() < 1 || !std::is_sorted(sizes.rbegin(), sizes.rend()) ||
      sizes[0] > std::numeric_limits<int>::max() ||
      std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) != tokens) {
    throw std::invalid_argument(
        "batch_sizes must be positive, never rise, and add up to the input's " +
        std::to_string(tokens) + " rows");
  }
  Schedule result(int(sizes.size()), int(sizes[0]));
  result.packed_ = true;
  result.first_tokens_.assign(sizes.size() + 1, 0);
  std::partial_sum(sizes.begin(), sizes.end(), result.first_tokens_.begin() + 1);
  for (int step = result.steps_; step > 0; --step) result.lengths_.resize(sizes[step - 1], step);
  return result;
}

int Schedule::running(int step, Range rows) const {
  if (first_tokens_.empty()) return rows.size();
  const int all = int(first_tokens_[step + 1] - first_tokens_[step]);
  return std::clamp(all - rows.begin, 0, rows.size());
}

int64_t Schedule::tokens(Range rows) const {
  if (lengths_.empty()) return int64_t{steps_} * rows.size();
  return std::accumulate(lengths_.begin() + rows.begin, lengths_.begin() + rows.end, int64_t{0});
}

Range Schedule::share(Range rows, int i, int parts) const {
  const auto bound = [&](int part) {
    if (part == 0 || part == parts || lengths_.empty())
      return rows.begin + int(int64_t{rows.size()} * part / parts);
    int row = rows.begin;
    for (int64_t left = tokens(rows) * part / parts; row < rows.end && 2 * left > lengths_[row];)
      left -= lengths_[row++];
    return row;
  };
  return {bound(i), bound(i + 1)};
}

}  // namespace fastnmt::cpu
