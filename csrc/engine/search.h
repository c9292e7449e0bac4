// Batched search: sentences join a back end's batch as others finish.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "csrc/engine/beam.h"

namespace fastnmt {

struct Results {
  std::vector<std::vector<Hypothesis>> hypotheses;  // For each request, best first.
  int64_t encoded = 0;                              // Sentences.
  int64_t rows = 0;                                 // Hypotheses advanced, over all steps.
  int64_t multiply_adds = 0;                        // Executed.
};

// One call's requests. Several threads may run it, each on a back end of its own.
class Search {
 public:
  Search(std::span<const Request> requests, const SearchOptions& options, const Lineup& lineup);

  // Returns when every request is finished, calling `between_steps` meanwhile. An exception stops
  // the other `lanes` too.
  void run(Backend& backend, int lanes, const std::function<void()>& between_steps);

  int64_t sentences() const { return std::ssize(sentences_); }  // To be encoded.
  // The most rows, if all took a step at once.
  int64_t widest() const {
    return std::ssize(requests_) * (options_.score_only ? 1 : options_.rows());
  }
  int64_t finished() const { return finished_; }  // Requests.
  Results take_results();

 private:
  template <class Decoder>
  friend class Batch;

  // A source with its requests: one to translate it, or all that score a target for it.
  struct Sentence {
    std::span<const int64_t> requests;
    int length;
  };

  // The next few, to be encoded together.
  std::span<const Sentence> take_group(const Capacity& capacity, int lanes);
  template <class Decoder>
  void drain(Backend& backend, int lanes, const std::function<void()>& between_steps);

  const std::span<const Request> requests_;
  const SearchOptions& options_;
  const Lineup& lineup_;
  std::vector<int64_t> order_;  // Of the requests.
  std::vector<Sentence> sentences_;
  std::mutex mutex_;
  std::condition_variable lane_ended_;
  size_t taken_ = 0;
  std::atomic<int64_t> finished_{0}, rows_{0};
  std::atomic<bool> failed_{false};
  std::vector<std::vector<Hypothesis>> hypotheses_;
};

}  // namespace fastnmt
