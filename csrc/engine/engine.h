// A loaded model, or an ensemble: token ids in, hypotheses out. Any number of threads may call one
// Engine.
#pragma once

#include "csrc/engine/cpu/backend.h"
#include "csrc/engine/search.h"

namespace fastnmt {

constexpr int kMostThreads = 1024;

struct EngineOptions {
  std::optional<Precision> precision;  // By default, as stored.
  std::optional<int> threads;          // By default, the usable cores.
  std::string isa;                     // By default, FASTNMT_ISA or the fastest.
};

// Called on the caller's thread every few tens of milliseconds, with the number of requests
// finished. It cancels the call by throwing.
using Poll = std::function<void(int64_t finished)>;

class Engine {
 public:
  Engine(ModelFile& file, const EngineOptions& options);
  // The ensemble of these engines, whose weights it shares. `sources` says which of a request's
  // sources each one reads.
  Engine(std::span<const Engine* const> engines, std::span<const int> sources);

  // Of the first member.
  const Program& program() const;
  Precision precision() const;
  const char* isa() const;
  int threads() const { return threads_; }
  // The source whose tokens the attention is over: that of the first member which has any.
  std::optional<int> attended_source() const;

  // Throws InputError before any work if a request or an option is out of range.
  Results search(std::span<const Request> requests, const SearchOptions& options,
                 const Poll& poll = {}) const;

 private:
  struct Member;

  void add(std::shared_ptr<const Member> member, int source);
  void check(std::span<const Request> requests, const SearchOptions& options) const;
  // Returns the multiply-adds executed.
  int64_t run_lane(Search& search, cpu::Team& team, const std::function<void()>& between) const;

  const int threads_;
  std::vector<std::shared_ptr<const Member>> members_;
  Lineup lineup_;
};

}  // namespace fastnmt
