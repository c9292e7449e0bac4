#include "csrc/engine/engine.h"

#include <chrono>
#include <cmath>
#include <typeinfo>

#include "csrc/engine/errors.h"
#include "kernels/cpu/runtime/machine.h"

namespace fastnmt {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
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

void check_options(const SearchOptions& options, const Lineup& lineup) {
  const int vocabulary = lineup.vocabulary, longest = std::min(kLongestOutput, lineup.positions);
  check_range("beam_size", options.beam_size, 1, kWidestBeam);
  if (!options.sample && options.n_best > options.beam_size) {
    fail<InputError>("n_best is ", options.n_best, ", but a beam_size of ", options.beam_size,
                     " finds only that many; widen the beam");
  }
  check_range("n_best", options.n_best, 1, options.sample ? kWidestBeam : options.beam_size);
  check_range(options.gnmt ? "GNMT's length_penalty" : "length_penalty", options.length_penalty,
              options.gnmt ? 0 : -kLargestPenalty, kLargestPenalty);
  check_range("min_length", options.min_length, 0, longest);
  check_range("max_length", options.max_length, 0, longest);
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

void check_prefix(const Request& request, size_t index, const SearchOptions& options,
                  const Program& program, int most_tokens) {
  const int max_length = options.max_length;
  const Tokens& prefix = request.prefix;
  const char* side = options.score_only ? "target" : "prefix";
  check_tokens(prefix, side, index, most_tokens, program.target_vocabulary);
  if (options.score_only) {
    if (prefix.empty()) fail<InputError>("target ", index, " is empty; it needs at least its EOS");
  } else if (std::find(prefix.begin(), prefix.end(), program.eos) != prefix.end()) {
    fail<InputError>("prefix ", index, " holds the EOS");
  } else if (max_length && std::ssize(prefix) > max_length) {
    fail<InputError>("prefix ", index, " has ", prefix.size(), " tokens; max_length is ",
                     max_length);
  }
}

}  // namespace

Engine::Engine(ModelFile& file, const EngineOptions& options)
    : threads_(check_range("threads",
                           options.threads.value_or(std::min(cpu::usable_cores(), kMostThreads)), 1,
                           kMostThreads)) {
  add(options.device == "cpu" ? load_on_cpu(file, options, threads_) : load_on_cuda(file, options),
      0);
  assemble();
}

Engine::Engine(std::shared_ptr<const LoadedModel> model, int threads)
    : threads_(check_range("threads", threads, 1, kMostThreads)) {
  add(std::move(model), 0);
  assemble();
}

Engine::Engine(std::span<const Engine* const> engines, std::span<const int> sources)
    : threads_(engines.empty() ? 1 : engines[0]->threads_) {
  if (engines.empty() || engines.size() != sources.size())
    fail<InputError>("an ensemble needs at least one model, and a source for each");
  for (size_t i = 0; i < engines.size(); ++i) {
    if (engines[i]->members_.size() > 1) fail<InputError>("member ", i, " is itself an ensemble");
    add(engines[i]->members_[0], check_range("a source", sources[i], 0, int(engines.size()) - 1));
  }
  assemble();
}

void Engine::add(std::shared_ptr<const LoadedModel> member, int source) {
  const Program& added = member->program;
  members_.push_back(std::move(member));
  if (added.target_vocabulary != program().target_vocabulary || added.eos != program().eos ||
      added.suppressed != program().suppressed) {
    fail("members 0 and ", members_.size() - 1, " have different target vocabularies");
  }
  if (members_.back()->device != device())
    fail<InputError>("members 0 and ", members_.size() - 1, " are on different devices");
  if (const LoadedModel &first = *members_[0], &last = *members_.back();
      typeid(first) != typeid(last))
    fail("of members 0 and ", members_.size() - 1, ", one is a Transformer and one is recurrent");
  const int width = added.source_width;
  for (const Lineup::Member& other : lineup_.members) {
    if (other.source == source && other.width != width)
      fail("members that share a source must have as many ids for each token");
  }
  if (added.attention && attended_source().value_or(source) == source)
    lineup_.attending.push_back(int(lineup_.members.size()));
  lineup_.members.push_back({source, width, added.reads_eos});
  lineup_.length_ratio = std::max(lineup_.length_ratio, added.length_ratio);
  lineup_.positions = std::min(lineup_.positions, added.positions);
  most_target_tokens_ = std::min(most_target_tokens_, added.most_target_tokens);
  lineup_.has_encoder |= added.source_vocabulary > 0;
  lineup_.eos = added.eos;
  lineup_.vocabulary = added.target_vocabulary;
}

void Engine::assemble() {
  std::vector<const LoadedModel*> models;
  for (const auto& member : members_) models.push_back(member.get());
  runner_ = members_[0]->runner(models, threads_);
}

std::optional<int> Engine::attended_source() const {
  if (lineup_.attending.empty()) return std::nullopt;
  return lineup_.members[lineup_.attending[0]].source;
}

void Engine::check(std::span<const Request> requests, const SearchOptions& options) const {
  check_options(options, lineup_);
  for (size_t i = 0; i < requests.size(); ++i) {
    for (size_t member = 0; member < members_.size(); ++member) {
      const Program& reader = members_[member]->program;
      const auto [source, width, reads_eos] = lineup_.members[member];
      if (source >= std::ssize(requests[i].sources))
        fail<InputError>("member ", member, " has no source to read");
      const Tokens& ids = requests[i].sources[source];
      if (ids.empty()) fail<InputError>("source ", i, " is empty; it needs at least its EOS");
      // A language model reads no source, but its request still holds one id.
      check_tokens(ids, "source", i, reader.most_source_tokens,
                   reader.source_vocabulary ? reader.source_vocabulary : INT32_MAX, width);
    }
    check_prefix(requests[i], i, options, program(), most_target_tokens_);
  }
}

Results Engine::search(std::span<const Request> requests, const SearchOptions& options,
                       const Poll& poll) const {
  check(requests, options);
  Search search(requests, options, lineup_);
  auto next_poll = std::chrono::steady_clock::now() + kPollInterval;
  const int64_t multiply_adds = runner_->run(search, [&] {
    if (!poll || std::chrono::steady_clock::now() < next_poll) return;
    poll(search.finished());
    next_poll = std::chrono::steady_clock::now() + kPollInterval;
  });
  Results results = search.take_results();
  results.multiply_adds = multiply_adds;
  return results;
}

}  // namespace fastnmt
