// One sentence's shrinking beam. docs/decoding.md states the rules.
#pragma once

#include <memory>

#include "csrc/engine/backend.h"

namespace fastnmt {

constexpr int kWidestBeam = 256;
constexpr int kStepsPerSourceToken = 3;

struct SearchOptions {
  int beam_size = 5;
  int n_best = 1;
  double length_penalty = 1;
  int min_length = 0;  // Tokens before EOS is allowed.
  int max_length = 0;  // Tokens, EOS included. 0 is kStepsPerSourceToken for each of the source's.
  bool attention = false;
};

struct Request {
  Tokens source;
  Tokens target;  // Unless empty, it is scored and nothing is searched.
};

struct Hypothesis {
  Tokens tokens;  // With the EOS, unless it stopped at the length limit.
  double log_prob = 0, score = 0;
  std::vector<float> attention;  // (tokens, source tokens), if asked for and the model has any.
};

class Beam {
 public:
  Beam(const Request& request, const SearchOptions& options, int32_t eos);

  // The most rows that it can still need in a step.
  int width() const { return width_; }
  bool done() const { return live_.empty(); }

  // Appends the live hypotheses as rows.
  void add_rows(Step& step);
  // Extends them, once the back end has advanced that step.
  void extend(const Selection& selection, const Backend& backend);
  // Best first.
  std::vector<Hypothesis> results();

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
  };
  struct Extension {
    double log_prob;
    int row;
    int32_t token;
  };

  std::vector<Extension> best_extensions(const Selection& selection) const;
  double score(double log_prob, int length) const;
  bool can_improve() const;

  const Request* request_;
  const SearchOptions* options_;
  int32_t eos_;
  int width_, limit_, length_ = 0, first_row_ = 0;
  std::vector<Path> live_, finished_;  // Both best first.
};

}  // namespace fastnmt
