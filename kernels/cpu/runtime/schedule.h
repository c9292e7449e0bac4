// Which rows of a batch of sequences are running at each step, and where their tokens are.
#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/kernels.h"

namespace fastnmt::cpu {

// A row of numbers for each step and each sequence. In a packed batch, both strides are one row's.
template <class T>
struct Sequence {
  T* data = nullptr;
  int64_t time_stride = 0, row_stride = 0;

  Sequence from(int64_t column) const {
    return {data ? data + column : nullptr, time_stride, row_stride};
  }
  operator Sequence<const T>() const { return {data, time_stride, row_stride}; }
};

// Rows are numbered longest first, so that those running at a step come first. Tokens are numbered
// by step and then by row, without padding.
class Schedule {
 public:
  Schedule(int steps, int batch) : steps_(steps), batch_(batch) {}
  // Padded to `steps`. Throws std::invalid_argument for a length outside [0, steps].
  static Schedule of_lengths(int steps, std::span<const int64_t> lengths);
  // Packed as PyTorch does. Throws std::invalid_argument unless the sizes are positive, never rise
  // and add up to `tokens`.
  static Schedule of_batch_sizes(std::span<const int64_t> sizes, int64_t tokens);

  int steps() const { return steps_; }
  int batch() const { return batch_; }
  bool packed() const { return packed_; }
  bool has_padding() const { return !packed_ && tokens() < int64_t{steps_} * batch_; }
  int64_t tokens() const { return first_token(steps_); }
  int64_t first_token(int step) const {
    return first_tokens_.empty() ? int64_t{step} * batch_ : first_tokens_[step];
  }
  int length(int row) const { return lengths_.empty() ? steps_ : lengths_[row]; }
  int longest() const { return batch_ ? length(0) : 0; }
  // How many of `rows` are running.
  int running(int step, Range rows) const;
  int64_t tokens(Range rows) const;
  // Part `i` of `parts` runs of `rows` that have about as many tokens each.
  Range share(Range rows, int i, int parts) const;

  // The caller's rows in this order.
  template <class T>
  View<T> sorted(View<T> rows) const {
    return {rows.data, rows.stride, order_.empty() ? nullptr : order_.data()};
  }
  template <class T>
  View<T> at(const Sequence<T>& x, int step) const {
    if (!x.data) return {};
    return sorted<T>({x.data + (packed_ ? first_token(step) : step) * x.time_stride, x.row_stride});
  }
  // A sequence laid out without gaps.
  template <class T>
  Sequence<T> dense(T* data, int64_t width) const {
    return {data, packed_ ? width : batch_ * width, width};
  }
  int64_t dense_rows() const { return packed_ ? tokens() : int64_t{steps_} * batch_; }

  // Calls zero(row) for each of `rows` whose state is reset before `step`. A reset divides a token
  // from the one before it, so the reverse direction meets it a step later.
  template <class Zero>
  void for_resets(const Sequence<const uint8_t>& resets, int step, bool reverse, Range rows,
                  const Zero& zero) const {
    if (!resets.data || step + reverse == steps_) return;
    const View<const uint8_t> flags = at(resets, step + reverse);
    for (int row = rows.begin, end = row + running(step + reverse, rows); row < end; ++row)
      if (*flags[row]) zero(row);
  }

 private:
  int steps_, batch_;
  bool packed_ = false;
  // Empty where they follow from the sizes.
  std::vector<int32_t> order_, lengths_;
  std::vector<int64_t> first_tokens_;
};

}  // namespace fastnmt::cpu
