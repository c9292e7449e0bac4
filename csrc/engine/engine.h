// A loaded model: token ids in, hypotheses out. Any number of threads may call one Engine.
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
  ~Engine();

  const Program& program() const { return program_; }
  Precision precision() const { return precision_; }
  int threads() const { return threads_; }
  const char* isa() const { return model_.kernels().name; }

  // Throws InputError before any work if a request or an option is out of range.
  Results search(std::span<const Request> requests, const SearchOptions& options,
                 const Poll& poll = {}) const;

 private:
  void check(std::span<const Request> requests, const SearchOptions& options) const;
  std::unique_ptr<CpuBackend> borrow_backend() const;
  void give_back(std::unique_ptr<CpuBackend> backend) const;

  const int threads_;
  const Precision precision_;
  const Program program_;
  const CpuModel model_;
  // Back ends with warm buffers. No lock guards them, because a fork could leave it held.
  mutable std::vector<std::atomic<CpuBackend*>> idle_;
};

}  // namespace fastnmt
