#include "csrc/engine/beam.h"

#include <algorithm>
#include <cmath>

#include "csrc/engine/errors.h"

namespace fastnmt {

// In a loop: recursion over 3,000 tokens could overflow a small stack.
Beam::Link::~Link() {
  while (previous.use_count() == 1) previous = std::move(previous->previous);
}

Beam::Beam(const Request& request, const SearchOptions& options, int32_t eos)
    : request_(&request),
      options_(&options),
      eos_(eos),
      width_(request.target.empty() ? options.beam_size : 1),
      limit_(!request.target.empty() ? int(request.target.size())
             : options.max_length    ? options.max_length
                                     : kStepsPerSourceToken * int(request.source.size())),
      live_(1) {}

void Beam::add_rows(Step& step) {
  first_row_ = int(step.tokens.size());
  for (const Path& path : live_) {
    step.parents.push_back(path.parent);
    step.tokens.push_back(path.last ? path.last->token : kNoToken);
    step.forced.push_back(request_->target.empty() ? kNoToken : request_->target[length_]);
  }
  step.k = std::max(step.k, width_ + (length_ < options_->min_length));  // One may be EOS.
}

// Each row's candidates are sorted, so this merges them. Ties go to the earlier row.
std::vector<Beam::Extension> Beam::best_extensions(const Selection& selection) const {
  struct Cursor {
    Extension extension;
    size_t next;
  };
  const auto worse = [](const Cursor& a, const Cursor& b) {
    return std::pair(a.extension.log_prob, b.extension.row) <
           std::pair(b.extension.log_prob, a.extension.row);
  };
  std::vector<Cursor> heads;
  heads.reserve(live_.size());
  const auto push = [&](int row, size_t rank) {
    const auto candidates = selection.of(row);
    if (rank == candidates.size()) return;
    const double log_prob = live_[row - first_row_].log_prob + candidates[rank].value;
    heads.push_back({{log_prob, row, candidates[rank].id}, rank + 1});
    std::push_heap(heads.begin(), heads.end(), worse);
  };
  for (int row = first_row_; row < first_row_ + std::ssize(live_); ++row) {
    if (selection.of(row).empty())
      fail("the model's logits overflow, or it suppresses every token");
    push(row, 0);
  }

  std::vector<Extension> best;
  best.reserve(width_);
  while (!heads.empty() && std::ssize(best) < width_) {
    std::pop_heap(heads.begin(), heads.end(), worse);
    const auto [extension, next] = heads.back();
    heads.pop_back();
    if (extension.token != eos_ || length_ >= options_->min_length) best.push_back(extension);
    push(extension.row, next);
  }
  return best;
}

void Beam::extend(const Selection& selection, const Backend& backend) {
  const std::vector<Extension> extensions = best_extensions(selection);
  ++length_;
  std::vector<Path> live;
  live.reserve(extensions.size());
  for (const auto& [log_prob, row, token] : extensions) {
    Path path{std::make_shared<Link>(), log_prob, 0, row};
    path.last->previous = live_[row - first_row_].last;
    path.last->token = token;
    if (const float* weights = options_->attention ? backend.attention(row) : nullptr)
      path.last->attention.assign(weights, weights + request_->source.size());
    if (length_ < limit_ && (token != eos_ || !request_->target.empty())) {
      live.push_back(std::move(path));
      continue;
    }
    path.score = score(log_prob, length_);
    const auto worse = std::find_if(finished_.begin(), finished_.end(),
                                    [&](const Path& other) { return other.score < path.score; });
    finished_.insert(worse, std::move(path));
    if (std::ssize(finished_) > options_->n_best) finished_.pop_back();
    --width_;
  }
  live_ = std::move(live);
  if (!live_.empty() && !can_improve()) live_.clear();
}

double Beam::score(double log_prob, int length) const {
  return log_prob / std::pow(length, options_->length_penalty);
}

// Log-probabilities only fall, so no live hypothesis can end above this bound. Stopping on it
// changes no result.
bool Beam::can_improve() const {
  if (std::ssize(finished_) < options_->n_best) return true;
  const int best_length = options_->length_penalty > 0 ? limit_ : length_;
  return score(live_.front().log_prob, best_length) >= finished_.back().score;
}

std::vector<Hypothesis> Beam::results() {
  if (finished_.empty()) fail<InputError>("no hypothesis can reach min_length");
  std::vector<Hypothesis> results;
  for (const Path& path : finished_) {
    std::vector<const Link*> links;
    for (const Link* link = path.last.get(); link; link = link->previous.get())
      links.push_back(link);
    Hypothesis& result = results.emplace_back(Hypothesis{{}, path.log_prob, path.score, {}});
    result.tokens.reserve(links.size());
    result.attention.reserve(links.size() * path.last->attention.size());
    for (auto link = links.rbegin(); link != links.rend(); ++link) {
      result.tokens.push_back((*link)->token);
      result.attention.insert(result.attention.end(), (*link)->attention.begin(),
                              (*link)->attention.end());
    }
  }
  return results;
}

}  // namespace fastnmt
