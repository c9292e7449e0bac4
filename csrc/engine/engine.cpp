#include "csrc/engine/engine.h"

#include <chrono>
#include <cmath>

#include "csrc/engine/errors.h"
#include "kernels/cpu/runtime/dispatch.h"
#include "kernels/cpu/runtime/machine.h"

namespace fastnmt {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
// With this much for each thread, separate batches beat splitting every product of one.
constexpr int64_t kLaneSentences = 4, kLaneRows = 80;
constexpr int kLongestOutput = kStepsPerSourceToken * (kMostTokens + 1);
// Beyond this, length ^ penalty leaves the range of a double.
constexpr int kLargestPenalty = 10;

template <class T>
T check_range(const char* name, T value, int least, int most) {
  if (!(value >= least && value <= most))
    fail<InputError>(name, " is ", value, "; it must be from ", least, " to ", most);
  return value;
}

void check_tokens(const Tokens& tokens, const char* side, size_t index, int most, int vocabulary) {
  if (std::ssize(tokens) > most + 1)
    fail<InputError>(side, " ", index, " has ", tokens.size() - 1, " tokens; the limit is ", most);
  for (const int32_t id : tokens) {
    if (id < 0 || id >= vocabulary)
      fail<InputError>(side, " ", index, " holds the id ", id, "; ids run from 0 to ",
                       vocabulary - 1);
  }
}

}  // namespace

Engine::Engine(ModelFile& file, const EngineOptions& options)
    : threads_(check_range("threads",
                           options.threads.value_or(std::min(cpu::usable_cores(), kMostThreads)), 1,
                           kMostThreads)),
      precision_(options.precision.value_or(file.stored_precision())),
      program_(file),
      model_(program_, file, precision_, cpu::choose_kernels(options.isa)),
      idle_(threads_) {}

Engine::~Engine() {
  for (auto& backend : idle_) delete backend.load();
}

void Engine::check(std::span<const Request> requests, const SearchOptions& options) const {
  check_range("beam_size", options.beam_size, 1, kWidestBeam);
  if (options.n_best > options.beam_size) {
    fail<InputError>("n_best is ", options.n_best, ", but a beam_size of ", options.beam_size,
                     " finds only that many; widen the beam");
  }
  check_range("n_best", options.n_best, 1, options.beam_size);
  check_range("length_penalty", options.length_penalty, -kLargestPenalty, kLargestPenalty);
  check_range("min_length", options.min_length, 0, kLongestOutput);
  check_range("max_length", options.max_length, 0, kLongestOutput);
  for (size_t i = 0; i < requests.size(); ++i) {
    const auto& [source, target] = requests[i];
    if (source.empty()) fail<InputError>("source ", i, " is empty; it needs at least its EOS");
    check_tokens(source, "source", i, program_.most_source_tokens, program_.source_vocabulary);
    check_tokens(target, "target", i, kMostTokens, program_.target_vocabulary);
  }
}

Results Engine::search(std::span<const Request> requests, const SearchOptions& options,
                       const Poll& poll) const {
  check(requests, options);
  cpu::Team team(threads_);
  const int64_t count = std::ssize(requests);
  const bool spread = count >= kLaneSentences * team.threads() &&
                      count * options.beam_size >= kLaneRows * team.threads();
  const int lanes = spread ? team.threads() : 1;
  Search search(requests, options, program_.eos, lanes);

  auto next_poll = std::chrono::steady_clock::now() + kPollInterval;
  const std::function<void()> nothing = [] {}, poll_when_due = [&] {
    if (!poll || std::chrono::steady_clock::now() < next_poll) return;
    poll(search.finished());
    next_poll = std::chrono::steady_clock::now() + kPollInterval;
  };
  std::atomic<int64_t> multiply_adds = 0;
  team.parallel(lanes, [&](int lane) {
    cpu::Team alone;
    std::unique_ptr<CpuBackend> backend = borrow_backend();
    backend->begin(lanes == 1 ? team : alone);
    search.run(*backend, lane == 0 ? poll_when_due : nothing);
    multiply_adds += backend->multiply_adds();
    give_back(std::move(backend));
  });
  Results results = search.take_results();
  results.multiply_adds = multiply_adds;
  return results;
}

std::unique_ptr<CpuBackend> Engine::borrow_backend() const {
  for (auto& place : idle_) {
    if (CpuBackend* backend = place.exchange(nullptr)) return std::unique_ptr<CpuBackend>(backend);
  }
  return std::make_unique<CpuBackend>(model_);
}

void Engine::give_back(std::unique_ptr<CpuBackend> backend) const {
  for (auto& place : idle_) {
    if (CpuBackend* empty = nullptr; place.compare_exchange_strong(empty, backend.get()))
      return static_cast<void>(backend.release());
  }
}

}  // namespace fastnmt
