// Batched search: sentences join a back end's batch as others finish.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "csrc/engine/beam.h"

namespace fastnmt {

struct Results {
  std::vector<std::vector<Hypothesis>> hypotheses;  // For each request, best first.
  int64_t rows = 0;                                 // Hypotheses advanced, over all steps.
  int64_t multiply_adds = 0;                        // Executed.
};

// One call's requests. Several threads may run it, each on a back end of its own.
class Search {
 public:
  Search(std::span<const Request> requests, const SearchOptions& options, const Lineup& lineup);

  // Returns when no request is left to take, calling `between_steps` meanwhile. An exception stops
  // the other `lanes` too.
  void run(Backend& backend, int lanes, const std::function<void()>& between_steps);

  int64_t sentences() const { return std::ssize(requests_); }
  int64_t widest() const { return sentences() * options_.rows(); }  // If all took a step at once.
  int64_t finished() const { return finished_; }
  Results take_results();

 private:
  friend class Batch;

  // The next few requests, to be encoded together.
  std::span<const int64_t> take_group(const Capacity& capacity, int lanes);

  const std::span<const Request> requests_;
  const SearchOptions& options_;
  const Lineup& lineup_;
  std::vector<int> lengths_;
  std::vector<int64_t> order_;
  std::mutex mutex_;
  size_t taken_ = 0;
  std::atomic<int64_t> finished_{0}, rows_{0};
  std::atomic<bool> failed_{false};
  std::vector<std::vector<Hypothesis>> hypotheses_;
};

}  // namespace fastnmt
