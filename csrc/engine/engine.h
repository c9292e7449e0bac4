// A loaded model, or an ensemble: token ids in, hypotheses out. Any number of threads may call one
// Engine.
#pragma once

#include "csrc/engine/device.h"

namespace fastnmt {

constexpr int kMostThreads = 1024;

// Called on the caller's thread every few tens of milliseconds, with the number of requests
// finished. It cancels the call by throwing.
using Poll = std::function<void(int64_t finished)>;

class Engine {
 public:
  Engine(ModelFile& file, const EngineOptions& options);
  Engine(std::shared_ptr<const LoadedModel> model, int threads);
  // The ensemble of these engines, whose weights it shares. `sources` says which of a request's
  // sources each one reads.
  Engine(std::span<const Engine* const> engines, std::span<const int> sources);

  // Takes a GPU's working memory now, and not in the first search.
  void reserve() const { runner_->reserve(); }

  // Of the first member.
  const Program& program() const { return members_[0]->program; }
  const std::string& precision() const { return members_[0]->precision; }
  const std::string& device() const { return members_[0]->device; }
  const char* isa() const { return members_[0]->isa(); }
  int most_target_tokens() const { return most_target_tokens_; }
  int threads() const { return threads_; }
  // The source whose tokens the attention is over: that of the first member which has any.
  std::optional<int> attended_source() const;

  // Throws InputError before any work if a request or an option is out of range.
  Results search(std::span<const Request> requests, const SearchOptions& options,
                 const Poll& poll = {}) const;

 private:
  void add(std::shared_ptr<const LoadedModel> member, int source);
  void assemble();
  void check(std::span<const Request> requests, const SearchOptions& options) const;

  const int threads_;
  int most_target_tokens_ = kMostTokens;
  std::vector<std::shared_ptr<const LoadedModel>> members_;
  Lineup lineup_;
  std::shared_ptr<Runner> runner_;
};

}  // namespace fastnmt
