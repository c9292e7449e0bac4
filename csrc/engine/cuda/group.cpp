#include "csrc/engine/cuda/group.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/runtime/schedule.h"

namespace fastnmt::cuda {

TokenPool::TokenPool(int slots, int tokens) : held_(slots), firsts_(slots), free_(tokens) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

void TokenPool::claim(int slot, int tokens) {
  held_.at(slot).assign(free_.rbegin(), free_.rbegin() + std::min<size_t>(tokens, free_.size()));
  if (length(slot) < tokens) throw std::logic_error("the search exceeded the GPU's capacity");
  free_.resize(free_.size() - tokens);
}

void TokenPool::release(int slot) {
  free_.insert(free_.end(), held_[slot].rbegin(), held_[slot].rend());
  held_[slot].clear();
}

std::vector<int32_t> TokenPool::list() {
  std::vector<int32_t> rows;
  for (size_t slot = 0; slot < held_.size(); ++slot) {
    firsts_[slot] = int(rows.size());
    rows.insert(rows.end(), held_[slot].begin(), held_[slot].end());
  }
  return rows;
}

Group::Group(Stream& stream, const Program& program, const Capacity& capacity, int pool_tokens)
    : stream_(stream),
      source_width_(program.source_width),
      most_tokens_(capacity.group_tokens),
      has_grconv_(std::any_of(program.encode.begin(), program.encode.end(),
                              [](const Node& node) { return node.op == Op::kGrConv; })) {
  // What `assign` adds for each sentence and each token.
  const int64_t for_token = source_width_ + 6 + (has_grconv_ ? kMostGrConvTokens / 2 : 0);
  on_device_ = stream.allocate<int32_t>(5 * capacity.group_sentences + 1 +
                                        for_token * most_tokens_ + pool_tokens);
}

const int32_t* Group::add(std::span<const int32_t> numbers) {
  numbers_.insert(numbers_.end(), numbers.begin(), numbers.end());
  return on_device_ + numbers_.size() - numbers.size();
}

template <class Number>
const int32_t* Group::add(int count, const Number& number) {
  for (int i = 0; i < count; ++i) numbers_.push_back(int32_t(number(i)));
  return on_device_ + numbers_.size() - count;
}

void Group::assign(std::span<const Source> sources, TokenPool& pool) {
  std::vector<int32_t> all_ids, start{0}, owner;
  std::vector<int64_t> length;
  for (const Source& source : sources) {
    all_ids.insert(all_ids.end(), source.tokens.begin(), source.tokens.end());
    owner.resize(owner.size() + pool.length(source.slot), int(length.size()));
    length.push_back(pool.length(source.slot));
    start.push_back(int(owner.size()));
  }
  sentences = int(sources.size());
  tokens = start.back();

  numbers_ = pool.list();
  starts = add(start);
  lengths = add(sentences, [&](int i) { return length[i]; });
  lasts = add(sentences, [&](int i) { return start[i + 1] - 1; });
  slots = add(sentences, [&](int i) { return sources[i].slot; });
  roots = add(sentences, [&](int i) { return start[i] + (length[i] - 1) % 2 * most_tokens_; });
  ids = add(all_ids);
  own_starts = add(tokens, [&](int i) { return start[owner[i]]; });
  own_lengths = add(tokens, [&](int i) { return length[owner[i]]; });
  reversed = add(tokens, [&](int i) {
    const int last = start[owner[i] + 1] - 1;
    return i == last ? i : start[owner[i]] + last - 1 - i;
  });
  pool_rows =
      add(tokens, [&](int i) { return pool.rows(sources[owner[i]].slot)[i - start[owner[i]]]; });

  const int longest = int(*std::max_element(length.begin(), length.end()));
  const auto schedule = cpu::Schedule::of_lengths(longest, length);
  const auto bounds = schedule.sorted<const int32_t>({start.data(), 1});
  times[0].clear(), times[1].clear(), levels.clear();
  for (int time = 0; time < longest; ++time) {
    const int running = schedule.running(time, {0, sentences});
    times[0].push_back({add(running, [&](int i) { return bounds[i][0] + time; }), running});
    times[1].push_back({add(running, [&](int i) { return bounds[i][1] - 1 - time; }), running});
    if (!has_grconv_ || time == 0) continue;
    std::vector<int32_t> lefts;
    for (int i = 0; i < running; ++i)
      for (int token = bounds[i][0]; token < bounds[i][1] - time; ++token) lefts.push_back(token);
    levels.push_back({add(lefts), int(lefts.size())});
  }
  stream_.upload(on_device_, numbers_);
}

}  // namespace fastnmt::cuda
