// Given targets of one source, scored together: a prefix that several share is computed once.
#pragma once

#include "csrc/engine/beam.h"

namespace fastnmt {

// A row is an edge of the targets' prefix tree: it reads a prefix's last token, and is forced to
// one of the tokens that follow. Each target's sum has the same terms, in the same order, as alone.
class Tree {
 public:
  // `targets` are places in `requests`, in the order of their tokens. It takes at least one from
  // their front, and as many as need no more than `most_rows` in any step.
  Tree(std::span<const Request> requests, std::span<const int64_t>& targets, int most_rows);

  // Its rows in each of the steps to come.
  std::span<const int> demand() const { return std::span(rows_).subspan(depth_); }
  bool done() const { return branches_.empty(); }

  void add_rows(Step& step);
  void extend(const Selection& selection, const Backend&, int);
  // Gives each target's request a hypothesis without tokens, and returns their number.
  int64_t deliver(std::span<std::vector<Hypothesis>> hypotheses) const;

 private:
  struct Branch {
    Range targets;    // Those that agree up to and including the token at `depth_`.
    int parent;       // The row of the last step whose state it continues.
    double log_prob;  // Of the tokens before `depth_`.
    bool is_eldest;   // The first of the branches that read its prefix.
  };

  const Tokens& tokens(int target) const { return requests_[targets_[target]].prefix; }
  // Ends the targets that have no token at `depth_`, and adds a branch for each of the others'.
  void fork(Range targets, int parent, double log_prob);

  std::span<const Request> requests_;
  std::span<const int64_t> targets_;
  std::vector<int> rows_;  // By depth.
  std::vector<double> log_probs_;
  std::vector<Branch> branches_, previous_;
  int depth_ = 0, first_row_ = 0;
};

}  // namespace fastnmt
