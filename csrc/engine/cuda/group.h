// Sentences that are encoded together, as the lists of numbers that the kernels index by.
#pragma once

#include "csrc/engine/backend.h"
#include "csrc/engine/cuda/stream.h"
#include "csrc/engine/program.h"

namespace fastnmt::cuda {

// Which rows of the per-token memory each slot holds. They need not be adjacent, so any sentence
// fits while enough rows are free.
class TokenPool {
 public:
  TokenPool(int slots, int tokens);

  void claim(int slot, int tokens);
  void release(int slot);
  int length(int slot) const { return int(held_[slot].size()); }
  const std::vector<int32_t>& rows(int slot) const { return held_[slot]; }
  // All the slots' rows, end to end, and where a slot's were in the last such list.
  std::vector<int32_t> list();
  int first(int slot) const { return firsts_[slot]; }

 private:
  std::vector<std::vector<int32_t>> held_;
  std::vector<int32_t> firsts_, free_;
};

// Tokens are numbered by sentence and then by position. The pointers are to the device's memory,
// and last until the next `assign`.
class Group {
 public:
  Group(Stream& stream, const Program& program, const Capacity& capacity, int pool_tokens);

  // The sources hold rows of the pool already.
  void assign(std::span<const Source> sources, TokenPool& pool);

  struct Run {
    const int32_t* numbers;
    int size;
  };

  int sentences = 0, tokens = 0;
  // For each sentence. `starts` has one more, and `roots` counts on through a second set of tokens
  // for those whose grConv has an odd number of levels.
  const int32_t *starts, *lengths, *lasts, *slots, *roots;
  // For each token: its ids, its sentence's start and length, its mirror image, its row of the
  // pool.
  const int32_t *ids, *own_starts, *own_lengths, *reversed, *pool_rows;
  // For each direction and time, the token of each sentence that is still running, longest first.
  std::vector<Run> times[2];
  std::vector<Run> levels;  // Of a grConv: the left nodes, each in its first token's place.

  // TokenPool::list. Graphs read it, so it alone is always in the same place.
  const int32_t* pool_list() const { return on_device_; }

 private:
  const int32_t* add(std::span<const int32_t> numbers);
  template <class Number>
  const int32_t* add(int count, const Number& number);

  Stream& stream_;
  const int source_width_, most_tokens_;
  const bool has_grconv_;
  int32_t* on_device_;
  std::vector<int32_t> numbers_;
};

}  // namespace fastnmt::cuda
