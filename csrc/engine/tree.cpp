#include "csrc/engine/tree.h"

#include <algorithm>

namespace fastnmt {

Tree::Tree(std::span<const Request> requests, std::span<const int64_t>& targets, int most_rows)
    : requests_(requests), targets_(targets) {
  const Tokens none;
  int count = 0;
  for (; count < std::ssize(targets); ++count) {
    // In sorted order, no earlier target shares more with this one than the last does.
    const Tokens &next = tokens(count), &last = count ? tokens(count - 1) : none;
    const size_t shared = std::ranges::mismatch(next, last).in1 - next.begin();
    const size_t known = rows_.size();
    rows_.resize(std::max(known, next.size()));
    const std::span added = std::span(rows_).subspan(shared, next.size() - shared);
    if (count && std::ranges::any_of(added, [&](int rows) { return rows >= most_rows; })) {
      rows_.resize(known);
      break;
    }
    for (int& rows : added) ++rows;
  }
  targets_ = targets.first(count);
  targets = targets.subspan(count);
  log_probs_.resize(count);
  fork({0, count}, -1, 0);
}

void Tree::fork(Range targets, int parent, double log_prob) {
  int first = targets.begin;
  for (; first < targets.end && std::ssize(tokens(first)) == depth_; ++first)
    log_probs_[first] = log_prob;
  for (int begin = first, end = first; begin < targets.end; begin = end) {
    while (end < targets.end && tokens(end)[depth_] == tokens(begin)[depth_]) ++end;
    branches_.push_back({{begin, end}, parent, log_prob, begin == first});
  }
}

void Tree::add_rows(Step& step) {
  first_row_ = int(step.tokens.size());
  for (const Branch& branch : branches_) {
    const Tokens& target = tokens(branch.targets.begin);
    step.parents.push_back(branch.parent);
    step.tokens.push_back(depth_ ? target[depth_ - 1] : kNoToken);
    step.choice.forced.push_back(target[depth_]);
  }
}

void Tree::extend(const Selection& selection, const Backend&, int) {
  std::swap(branches_, previous_);
  branches_.clear();
  ++depth_;
  // Siblings end in equal states. Naming one of them lets the back end share the next product.
  int row = first_row_, eldest = row;
  for (const Branch& branch : previous_) {
    if (branch.is_eldest) eldest = row;
    fork(branch.targets, eldest, branch.log_prob + selection.of(row++)[0].value);
  }
}

int64_t Tree::deliver(std::span<std::vector<Hypothesis>> hypotheses) const {
  for (size_t i = 0; i < targets_.size(); ++i)
    hypotheses[targets_[i]] = {Hypothesis{{}, log_probs_[i], log_probs_[i], {}}};
  return std::ssize(targets_);
}

}  // namespace fastnmt
