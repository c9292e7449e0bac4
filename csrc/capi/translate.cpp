// Translating, scoring and cancelling.
#include <algorithm>

#include "csrc/capi/boundary.h"
#include "csrc/capi/model.h"

using namespace fastnmt;
using namespace fastnmt::capi;

struct fastnmt_stop {
  static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler sets it");
  std::atomic<bool> set{false};
};

struct fastnmt_results {
  std::vector<std::vector<Hypothesis>> owned;
  std::vector<std::vector<fastnmt_hypothesis>> views;
};

namespace {

// A language model has no source to take a limit from.
constexpr int kLanguageModelLength = 256;

constexpr SearchOptions kSearch;
constexpr fastnmt_options kDefaults{.size = sizeof(fastnmt_options),
                                    .beam_size = kSearch.beam_size,
                                    .n_best = kSearch.n_best,
                                    .length_penalty = kSearch.length_penalty,
                                    .unsuppressed = kSearch.unsuppressed,
                                    .temperature = kSearch.temperature};
constexpr size_t kFirstOptions = offsetof(fastnmt_options, seed) + sizeof(uint64_t);

fastnmt_options adopt_options(const fastnmt_options* given) {
  return adopt(given, kDefaults, kFirstOptions, "fastnmt_options");
}

SearchOptions search_options(const fastnmt_model& model, const fastnmt_options& options) {
  const char* stray = options.temperature != kDefaults.temperature ? "temperature"
                      : options.top_k                              ? "top_k"
                      : options.seed                               ? "seed"
                                                                   : nullptr;
  if (stray && !options.sample) fail<InputError>(stray, " is only for sampling; set sample too");
  const bool unlimited = model.sources.empty() && !options.max_length;
  return {.beam_size = options.beam_size,
          .n_best = options.n_best,
          .length_penalty = options.length_penalty,
          .gnmt = options.gnmt != 0,
          .min_length = options.min_length,
          .max_length = unlimited ? kLanguageModelLength : options.max_length,
          .no_repeat_ngram = options.no_repeat_ngram,
          .unsuppressed = options.unsuppressed,
          .sample = options.sample != 0,
          .temperature = options.temperature,
          .top_k = options.top_k,
          .seed = options.seed,
          .attention = options.attention != 0};
}

// The engine checks the ids themselves. A count is checked here, before anything is read by it.
Tokens copy(fastnmt_ids given, const fastnmt_vocabulary& vocabulary, const char* side,
            size_t index) {
  if (given.count && !given.ids) fail<InputError>(side, " ", index, " has a count, but NULL ids");
  if (const size_t tokens = given.count / vocabulary.width;
      tokens > size_t(vocabulary.most_tokens) + 1) {
    fail<InputError>(side, " ", index, " has ", tokens - 1, " tokens; the limit is ",
                     vocabulary.most_tokens);
  }
  return Tokens(given.ids, given.ids + given.count);
}

Tokens copy_sentence(fastnmt_ids given, const fastnmt_vocabulary& facts, const char* side,
                     size_t i) {
  Tokens ids = copy(given, facts, side, i);
  if (facts.eos >= 0 && !ids.empty() && ids.back() != facts.eos)
    fail<InputError>(side, " ", i, " ends with the id ", ids.back(), "; add the EOS, ", facts.eos);
  return ids;
}

std::vector<Request> requests_for(const fastnmt_model& model, const fastnmt_ids* sources,
                                  size_t count) {
  if (count && !model.sources.empty()) require(sources, "sources");
  std::vector<Request> requests(count);
  for (size_t i = 0; i < count; ++i) {
    requests[i].index = i;
    if (model.sources.empty()) requests[i].sources = {Tokens{0}};
    for (const auto& [tokenizer, facts] : model.sources) {
      requests[i].sources.push_back(copy_sentence(*sources++, facts, "source", i));
    }
  }
  return requests;
}

Results run(const fastnmt_model& model, std::span<const Request> requests,
            const SearchOptions& search, const fastnmt_options& options, Guest& guest) {
  const auto check_stop = [&] {
    if (options.stop && options.stop->set) throw Cancelled();
  };
  check_stop();
  return model.engine->search(requests, search, [&](int64_t finished) {
    const auto progress = [&] { return options.progress(options.context, size_t(finished)); };
    if (options.progress && guest.call_host(progress)) throw Cancelled();
    check_stop();
  });
}

bool is_blank(const fastnmt_model& model, const Request& request) {
  for (size_t i = 0; i < model.sources.size(); ++i) {
    if (std::ssize(request.sources[i]) == model.sources[i].facts.width) return true;
  }
  return false;
}

fastnmt_hypothesis view_of(const Hypothesis& hypothesis, int32_t eos) {
  const auto& [tokens, log_prob, score, attention] = hypothesis;
  return {.ids = tokens.data(),
          .count = tokens.size(),
          .log_prob = log_prob,
          .score = score,
          .attention = attention.empty() ? nullptr : attention.data(),
          .attended_tokens = attention.empty() ? 0 : attention.size() / tokens.size(),
          .hit_length_limit = !tokens.empty() && tokens.back() != eos};
}

}  // namespace

void fastnmt_options_init(fastnmt_options* options, size_t size) {
  initialize(options, size, kDefaults);
}

fastnmt_status fastnmt_translate(const fastnmt_model* model, const fastnmt_ids* sources,
                                 size_t count, const fastnmt_options* given,
                                 fastnmt_results** results, fastnmt_error* error) {
  return create(results, error, [&](Guest& guest) {
    const fastnmt_vocabulary& target = require(model, "model")->target.facts;
    const fastnmt_options options = adopt_options(given);
    const SearchOptions search = search_options(*model, options);
    std::vector<Request> requests = requests_for(*model, sources, count);
    for (size_t i = 0; i < count; ++i) {
      if (options.prefixes) requests[i].prefix = copy(options.prefixes[i], target, "prefix", i);
      if (options.indices) requests[i].index = options.indices[i];
    }
    auto found = std::make_unique<fastnmt_results>();
    found->owned = run(*model, requests, search, options, guest).hypotheses;
    found->views.resize(count);
    for (size_t i = 0; i < count; ++i) {
      // Blank sentences go through the engine too, so that its errors count as the caller does.
      if (is_blank(*model, requests[i])) found->owned[i] = {Hypothesis()};
      for (const Hypothesis& one : found->owned[i])
        found->views[i].push_back(view_of(one, target.eos));
    }
    return found;
  });
}

const fastnmt_hypothesis* fastnmt_results_get(const fastnmt_results* results, size_t sentence,
                                              size_t rank) {
  if (!results || sentence >= results->views.size()) return nullptr;
  return rank < results->views[sentence].size() ? &results->views[sentence][rank] : nullptr;
}

void fastnmt_results_free(fastnmt_results* results) { delete results; }

fastnmt_status fastnmt_score(const fastnmt_model* model, const fastnmt_ids* sources,
                             const fastnmt_ids* targets, size_t count,
                             const fastnmt_options* options, double* log_probs,
                             fastnmt_error* error) {
  return guarded(error, [&](Guest& guest) {
    std::vector<Request> requests = requests_for(*require(model, "model"), sources, count);
    for (size_t i = 0; i < count; ++i)
      requests[i].prefix =
          copy_sentence(require(targets, "targets")[i], model->target.facts, "target", i);
    if (count) require(log_probs, "log_probs");
    const Results results =
        run(*model, requests, {.score_only = true}, adopt_options(options), guest);
    for (size_t i = 0; i < count; ++i) log_probs[i] = results.hypotheses[i][0].log_prob;
  });
}

fastnmt_status fastnmt_stop_create(fastnmt_stop** stop, fastnmt_error* error) {
  return create(stop, error, [](Guest&) { return std::make_unique<fastnmt_stop>(); });
}

void fastnmt_stop_set(fastnmt_stop* stop) {
  if (stop) stop->set = true;
}

void fastnmt_stop_clear(fastnmt_stop* stop) {
  if (stop) stop->set = false;
}

void fastnmt_stop_free(fastnmt_stop* stop) { delete stop; }
