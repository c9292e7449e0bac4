#include "csrc/engine/engine.h"

#include <chrono>
#include <cmath>

#include "csrc/engine/cpu/ensemble.h"
#include "csrc/engine/errors.h"
#include "kernels/cpu/runtime/dispatch.h"
#include "kernels/cpu/runtime/machine.h"

namespace fastnmt {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
// With this much for each thread, separate batches beat splitting every product of one.
constexpr int64_t kLaneSentences = 4, kLaneRows = 80;
// Beyond this, length ^ penalty leaves the range of a double.
constexpr int kLargestPenalty = 10;
constexpr double kColdest = 1e-4, kHottest = 1e4;

template <class T>
T check_range(const char* name, T value, std::type_identity_t<T> least,
              std::type_identity_t<T> most) {
  if (!(value >= least && value <= most))
    fail<InputError>(name, " is ", value, "; it must be from ", least, " to ", most);
  return value;
}

void check_tokens(const Tokens& ids, const char* side, size_t index, int most, int vocabulary,
                  int width = 1) {
  if (ids.size() % width)
    fail<InputError>(side, " ", index, " has ", ids.size(), " ids; each token needs ", width);
  if (const int64_t tokens = std::ssize(ids) / width - 1; tokens > most)
    fail<InputError>(side, " ", index, " has ", tokens, " tokens; the limit is ", most);
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocabulary)
      fail<InputError>(side, " ", index, " holds the id ", id, "; ids run from 0 to ",
                       vocabulary - 1);
  }
}

void check_options(const SearchOptions& options, int vocabulary) {
  check_range("beam_size", options.beam_size, 1, kWidestBeam);
  if (!options.sample && options.n_best > options.beam_size) {
    fail<InputError>("n_best is ", options.n_best, ", but a beam_size of ", options.beam_size,
                     " finds only that many; widen the beam");
  }
  check_range("n_best", options.n_best, 1, options.sample ? kWidestBeam : options.beam_size);
  check_range(options.gnmt ? "GNMT's length_penalty" : "length_penalty", options.length_penalty,
              options.gnmt ? 0 : -kLargestPenalty, kLargestPenalty);
  check_range("min_length", options.min_length, 0, kLongestOutput);
  check_range("max_length", options.max_length, 0, kLongestOutput);
  if (options.max_length && options.min_length > options.max_length) {
    fail<InputError>("min_length is ", options.min_length, ", above the max_length of ",
                     options.max_length);
  }
  check_range("no_repeat_ngram", options.no_repeat_ngram, 0, kLongestOutput);
  check_range("unsuppressed", options.unsuppressed, kNoToken, vocabulary - 1);
  check_range("temperature", options.temperature, kColdest, kHottest);
  if (options.top_k < 0)
    fail<InputError>("top_k is ", options.top_k, "; it must be a count, or 0 for every token");
}

void check_prefix(const Request& request, size_t index, int max_length, const Program& program) {
  const Tokens& prefix = request.prefix;
  const char* side = request.whole ? "target" : "prefix";
  check_tokens(prefix, side, index, kMostTokens, program.target_vocabulary);
  if (request.whole) {
    if (prefix.empty()) fail<InputError>("target ", index, " is empty; it needs at least its EOS");
  } else if (std::find(prefix.begin(), prefix.end(), program.eos) != prefix.end()) {
    fail<InputError>("prefix ", index, " holds the EOS");
  } else if (max_length && std::ssize(prefix) > max_length) {
    fail<InputError>("prefix ", index, " has ", prefix.size(), " tokens; max_length is ",
                     max_length);
  }
}

}  // namespace

// A model, with back ends whose buffers are warm.
struct Engine::Member {
  Member(ModelFile& file, const EngineOptions& options, int threads)
      : precision(options.precision.value_or(file.stored_precision())),
        program(file),
        model(program, file, precision, cpu::choose_kernels(options.isa)),
        idle(threads) {}

  ~Member() {
    for (auto& backend : idle) delete backend.load();
  }

  std::unique_ptr<CpuBackend> borrow() const {
    for (auto& place : idle) {
      if (CpuBackend* backend = place.exchange(nullptr))
        return std::unique_ptr<CpuBackend>(backend);
    }
    return std::make_unique<CpuBackend>(model);
  }

  void give_back(std::unique_ptr<CpuBackend> backend) const {
    for (auto& place : idle) {
      if (CpuBackend* empty = nullptr; place.compare_exchange_strong(empty, backend.get()))
        return static_cast<void>(backend.release());
    }
  }

  const Precision precision;
  const Program program;
  const CpuModel model;
  // No lock guards them, because a fork could leave it held.
  mutable std::vector<std::atomic<CpuBackend*>> idle;
};

Engine::Engine(ModelFile& file, const EngineOptions& options)
    : threads_(check_range("threads",
                           options.threads.value_or(std::min(cpu::usable_cores(), kMostThreads)), 1,
                           kMostThreads)) {
  add(std::make_shared<Member>(file, options, threads_), 0);
}

Engine::Engine(std::span<const Engine* const> engines, std::span<const int> sources)
    : threads_(engines.empty() ? 1 : engines[0]->threads_) {
  if (engines.empty() || engines.size() != sources.size())
    fail<InputError>("an ensemble needs at least one model, and a source for each");
  for (size_t i = 0; i < engines.size(); ++i) {
    if (engines[i]->members_.size() > 1) fail<InputError>("member ", i, " is itself an ensemble");
    add(engines[i]->members_[0], check_range("a source", sources[i], 0, int(engines.size()) - 1));
  }
}

void Engine::add(std::shared_ptr<const Member> member, int source) {
  const Program& added = member->program;
  members_.push_back(std::move(member));
  if (added.target_vocabulary != program().target_vocabulary || added.eos != program().eos ||
      added.suppressed != program().suppressed) {
    fail("members 0 and ", members_.size() - 1, " have different target vocabularies");
  }
  const int width = added.source_width;
  for (const Lineup::Member& other : lineup_.members) {
    if (other.source == source && other.width != width)
      fail("members that share a source must have as many ids for each token");
  }
  lineup_.members.push_back({source, width});
  if (added.attention && !lineup_.attending) lineup_.attending = lineup_.members.back();
  lineup_.length_ratio = std::max(lineup_.length_ratio, added.length_ratio);
  lineup_.eos = added.eos;
  lineup_.vocabulary = added.target_vocabulary;
}

const Program& Engine::program() const { return members_[0]->program; }
Precision Engine::precision() const { return members_[0]->precision; }
const char* Engine::isa() const { return members_[0]->model.kernels().name; }

std::optional<int> Engine::attended_source() const {
  return lineup_.attending ? std::optional(lineup_.attending->source) : std::nullopt;
}

void Engine::check(std::span<const Request> requests, const SearchOptions& options) const {
  check_options(options, lineup_.vocabulary);
  for (size_t i = 0; i < requests.size(); ++i) {
    for (size_t member = 0; member < members_.size(); ++member) {
      const Program& reader = members_[member]->program;
      const auto [source, width] = lineup_.members[member];
      if (source >= std::ssize(requests[i].sources))
        fail<InputError>("member ", member, " has no source to read");
      const Tokens& ids = requests[i].sources[source];
      if (ids.empty()) fail<InputError>("source ", i, " is empty; it needs at least its EOS");
      // A language model reads no source, but its request still holds one id.
      check_tokens(ids, "source", i, reader.most_source_tokens,
                   reader.source_vocabulary ? reader.source_vocabulary : INT32_MAX, width);
    }
    check_prefix(requests[i], i, options.max_length, program());
  }
}

Results Engine::search(std::span<const Request> requests, const SearchOptions& options,
                       const Poll& poll) const {
  check(requests, options);
  cpu::Team team(threads_);
  const int64_t count = std::ssize(requests);
  const bool spread = count >= kLaneSentences * team.threads() &&
                      count * options.rows() >= kLaneRows * team.threads();
  const int lanes = spread ? team.threads() : 1;
  Search search(requests, options, lineup_, lanes);

  auto next_poll = std::chrono::steady_clock::now() + kPollInterval;
  const std::function<void()> nothing = [] {}, poll_when_due = [&] {
    if (!poll || std::chrono::steady_clock::now() < next_poll) return;
    poll(search.finished());
    next_poll = std::chrono::steady_clock::now() + kPollInterval;
  };
  std::atomic<int64_t> multiply_adds = 0;
  team.parallel(lanes, [&](int lane) {
    cpu::Team alone;
    multiply_adds +=
        run_lane(search, lanes == 1 ? team : alone, lane == 0 ? poll_when_due : nothing);
  });
  Results results = search.take_results();
  results.multiply_adds = multiply_adds;
  return results;
}

int64_t Engine::run_lane(Search& search, cpu::Team& team,
                         const std::function<void()>& between) const {
  std::vector<std::unique_ptr<CpuBackend>> backends;
  for (const auto& member : members_) backends.emplace_back(member->borrow())->begin(team);
  if (backends.size() == 1) {
    search.run(*backends[0], between);
  } else {
    std::vector<CpuEnsemble::Member> members;
    for (size_t i = 0; i < backends.size(); ++i)
      members.push_back({backends[i].get(), lineup_.members[i].source == attended_source()});
    CpuEnsemble ensemble(std::move(members));
    search.run(ensemble, between);
  }
  int64_t multiply_adds = 0;
  for (size_t i = 0; i < backends.size(); ++i) {
    multiply_adds += backends[i]->multiply_adds();
    members_[i]->give_back(std::move(backends[i]));
  }
  return multiply_adds;
}

}  // namespace fastnmt
