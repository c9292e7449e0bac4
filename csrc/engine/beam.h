// One sentence's hypotheses. docs/decoding.md states the rules.
#pragma once

#include <memory>
#include <optional>

#include "csrc/engine/backend.h"

namespace fastnmt {

constexpr int kWidestBeam = 256;
constexpr int kLongestOutput = 3075;  // Three tokens for each of the longest source's.

struct SearchOptions {
  int beam_size = 5;
  int n_best = 1;  // Or the number of samples.
  double length_penalty = 1;
  bool gnmt = false;   // GNMT's penalty, in a beam that does not shrink.
  int min_length = 0;  // Tokens before EOS is allowed.
  // Tokens, EOS included. 0 is `length_ratio` for each of the source's, past the prefix and
  // past min_length.
  int max_length = 0;
  int no_repeat_ngram = 0;          // Unless 0, no run of this many tokens occurs twice.
  int32_t unsuppressed = kNoToken;  // A suppressed token to allow: UNK, when it will be replaced.
  bool sample = false;              // Draws hypotheses, and has no use for beam_size.
  double temperature = 1;
  int top_k = 0;  // 0 is every token.
  uint64_t seed = 0;
  bool attention = false;
  // Each request's prefix is a whole target, which is only scored. It goes with no other option.
  bool score_only = false;

  int rows() const { return sample ? n_best : beam_size; }
};

struct Request {
  std::vector<Tokens> sources;  // The sentence, once for each of an ensemble's tokenizers.
  Tokens prefix;                // How every hypothesis starts.
  uint64_t index = 0;           // With the seed, it fixes the samples.
};

// What the search needs to know of the model, or of an ensemble's.
struct Lineup {
  struct Member {
    int source;  // Which of a request's sources it reads.
    int width;   // Ids for each token there.
    bool reads_eos = true;

    int length(const Request& request) const { return int(request.sources[source].size()) / width; }
    std::span<const int32_t> reads(const Request& request) const;
  };
  std::vector<Member> members;
  // Those whose attention is averaged: the first that has any, and those that share its source.
  std::vector<int> attending;
  int32_t eos = 0;
  int vocabulary = 0;
  int length_ratio = 1;       // The largest of the members'.
  int positions = INT32_MAX;  // The least of the members'.
  bool has_encoder = false;

  // The tokens in the longest of a request's sources.
  int length(const Request& request) const;
};

struct Hypothesis {
  Tokens tokens;  // With the EOS, unless it stopped at the length limit.
  double log_prob = 0, score = 0;
  std::vector<float> attention;  // (tokens, source tokens), if asked for and the model has any.
};

class Beam {
 public:
  Beam(std::span<const Request> requests, int64_t place, const SearchOptions& options,
       const Lineup& lineup);

  // The most rows that it can need in the next step. No later step needs more.
  std::span<const int> demand() const { return {&width_, 1}; }
  bool done() const { return live_.empty(); }

  // Appends the live hypotheses as rows.
  void add_rows(Step& step);
  // Extends them, once the back end has advanced that step.
  void extend(const Selection& selection, const Backend& backend, int slot);
  // Fills in its one request's: best first, or samples in the order of their numbers. Returns 1.
  int64_t deliver(std::span<std::vector<Hypothesis>> hypotheses);

 private:
  // Hypotheses share their common past, and a pruned branch frees its own.
  struct Link {
    std::shared_ptr<Link> previous;
    int32_t token = kNoToken;
    std::vector<float> attention;
    ~Link();
  };
  struct Path {
    std::shared_ptr<Link> last;
    double log_prob = 0, score = 0;
    int parent = -1;
    int number = 0;  // Among the samples.
  };
  struct Extension {
    double log_prob;
    int row;
    int32_t token;
  };

  bool forcing() const { return length_ < std::ssize(request_->prefix); }
  void add_rules(const Path& path, Choice& choice) const;

  // Three ways to choose what goes on.
  std::vector<Extension> best_extensions(const Selection& selection) const;
  std::vector<Extension> compete_with_finished(const Selection& selection);
  std::vector<Extension> drawn_extensions(const Selection& selection) const;

  Extension extension(int row, cpu::Candidate candidate) const;
  std::vector<float> attention(const Backend& backend, int slot, int row) const;
  void finish(Path path);
  double score(double log_prob, int length, bool ends_with_eos) const;
  bool can_improve() const;

  int64_t place_;
  const Request* request_;
  const SearchOptions* options_;
  const Lineup* lineup_;
  int32_t eos_;
  int attended_;  // The width of the attention to keep, or 0.
  int width_, limit_, length_ = 0, first_row_ = 0;
  std::vector<Path> live_, finished_;  // Both best first, unless they are samples.
};

}  // namespace fastnmt
