#include "csrc/engine/beam.h"

#include <algorithm>
#include <cmath>

#include "csrc/engine/errors.h"

namespace fastnmt {
namespace {

// A number in [0, 1) that depends on its keys alone, so that no generator's state is shared.
double uniform(std::initializer_list<uint64_t> keys) {
  uint64_t x = 0;
  for (const uint64_t key : keys) {  // A round of SplitMix64 for each.
    x = (x ^ key) + 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    x ^= x >> 31;
  }
  return double(x >> 11) * 0x1p-53;
}

int length_limit(const Request& request, const Lineup& lineup, const SearchOptions& options) {
  const int prefix = int(request.prefix.size());
  if (options.max_length) return options.max_length;
  const int room = std::min(lineup.length_ratio * lineup.length(request), kLongestOutput);
  return std::min(std::max(prefix, options.min_length) + room, lineup.positions);
}

[[noreturn]] void fail_for_want_of_tokens() {
  fail<InputError>("no token is left to choose; lower min_length or raise no_repeat_ngram");
}

}  // namespace

// A source of nothing but its EOS keeps that.
std::span<const int32_t> Lineup::Member::reads(const Request& request) const {
  return std::span(request.sources[source])
      .first(std::max(1, length(request) - !reads_eos) * width);
}

int Lineup::length(const Request& request) const {
  int longest = 0;
  for (const Member& member : members) longest = std::max(longest, member.length(request));
  return longest;
}

// In a loop: recursion over 3,000 tokens could overflow a small stack.
Beam::Link::~Link() {
  while (previous.use_count() == 1) previous = std::move(previous->previous);
}

Beam::Beam(std::span<const Request> requests, int64_t place, const SearchOptions& options,
           const Lineup& lineup)
    : place_(place),
      request_(&requests[place]),
      options_(&options),
      lineup_(&lineup),
      eos_(lineup.eos),
      attended_(options.attention && !lineup.attending.empty()
                    ? lineup.members[lineup.attending[0]].length(*request_)
                    : 0),
      width_(options.rows()),
      limit_(length_limit(*request_, lineup, options)),
      live_(options.sample ? width_ : 1) {
  for (int i = 0; i < std::ssize(live_); ++i) live_[i].number = i;
}

void Beam::add_rows(Step& step) {
  first_row_ = int(step.tokens.size());
  for (const Path& path : live_) {
    step.parents.push_back(path.parent);
    step.tokens.push_back(path.last ? path.last->token : kNoToken);
    add_rules(path, step.choice);
  }
  // GNMT's penalty can rank a row's EOS below its next candidate.
  if (!options_->sample) step.choice.k = std::max(step.choice.k, width_ + options_->gnmt);
}

void Beam::add_rules(const Path& path, Choice& choice) const {
  const int row = choice.rows();
  choice.forced.push_back(forcing() ? request_->prefix[length_] : kNoToken);
  if (options_->sample) {
    choice.draws.push_back(
        uniform({options_->seed, request_->index, uint64_t(path.number), uint64_t(length_)}));
  }
  if (forcing()) return;
  if (length_ < options_->min_length) choice.bans.push_back({row, eos_});
  if (!options_->no_repeat_ngram) return;
  // A token may not come again if it once followed the last n - 1.
  for (const Link* link = path.last.get(); link; link = link->previous.get()) {
    const Link *then = link->previous.get(), *now = path.last.get();
    int missing = options_->no_repeat_ngram - 1;
    for (; missing && then && then->token == now->token; --missing)
      then = then->previous.get(), now = now->previous.get();
    if (!missing) choice.bans.push_back({row, link->token});
  }
}

Beam::Extension Beam::extension(int row, cpu::Candidate candidate) const {
  return {live_[row - first_row_].log_prob + candidate.value, row, candidate.id};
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
    heads.push_back({extension(row, candidates[rank]), rank + 1});
    std::push_heap(heads.begin(), heads.end(), worse);
  };
  for (int row = first_row_; row < first_row_ + std::ssize(live_); ++row) push(row, 0);

  std::vector<Extension> best;
  best.reserve(width_);
  while (!heads.empty() && std::ssize(best) < width_) {
    std::pop_heap(heads.begin(), heads.end(), worse);
    const auto [extension, next] = heads.back();
    heads.pop_back();
    best.push_back(extension);
    push(extension.row, next);
  }
  return best;
}

// Extensions and finished hypotheses share the beam by score, and the finished can lose their
// places. Ties go to the finished, then to the earlier row.
std::vector<Beam::Extension> Beam::compete_with_finished(const Selection& selection) {
  const double scales[] = {score(1, length_ + 1, false), score(1, length_ + 1, true)};
  std::vector<Extension> all;
  std::vector<std::pair<double, int>> ranks;  // Minus the score, and a place in `all` or -1.
  for (const Path& path : finished_) ranks.emplace_back(-path.score, -1);
  for (int row = first_row_; row < first_row_ + std::ssize(live_); ++row) {
    for (const cpu::Candidate candidate : selection.of(row)) {
      all.push_back(extension(row, candidate));
      ranks.emplace_back(-all.back().log_prob * scales[candidate.id == eos_], int(all.size()) - 1);
    }
  }
  const size_t kept = std::min<size_t>(width_, ranks.size());
  std::partial_sort(ranks.begin(), ranks.begin() + kept, ranks.end());
  std::vector<Extension> best;
  for (const auto& [_, place] : std::span(ranks).first(kept))
    if (place >= 0) best.push_back(all[place]);
  finished_.resize(kept - best.size());
  return best;
}

std::vector<Beam::Extension> Beam::drawn_extensions(const Selection& selection) const {
  std::vector<Extension> drawn;
  for (int row = first_row_; row < first_row_ + std::ssize(live_); ++row) {
    if (selection.of(row).empty()) fail_for_want_of_tokens();
    drawn.push_back(extension(row, selection.of(row)[0]));
  }
  return drawn;
}

// An EOS that a model does not read gets 0 from it.
std::vector<float> Beam::attention(const Backend& backend, int slot, int row) const {
  std::vector<float> mean(attended_);
  for (const int member : lineup_->attending) {
    const std::span<const float> weights = backend.attention(member, slot, row);
    std::transform(weights.begin(), weights.end(), mean.begin(), mean.begin(), std::plus());
  }
  for (float& weight : mean) weight /= float(lineup_->attending.size());
  return mean;
}

void Beam::extend(const Selection& selection, const Backend& backend, int slot) {
  const std::vector<Extension> extensions = options_->sample ? drawn_extensions(selection)
                                            : options_->gnmt ? compete_with_finished(selection)
                                                             : best_extensions(selection);
  ++length_;
  std::vector<Path> live;
  live.reserve(extensions.size());
  for (const auto& [log_prob, row, token] : extensions) {
    const Path& parent = live_[row - first_row_];
    Path path{std::make_shared<Link>(), log_prob, 0, row, parent.number};
    path.last->previous = parent.last;
    path.last->token = token;
    if (attended_) path.last->attention = attention(backend, slot, row);
    if (length_ < limit_ && token != eos_) {
      live.push_back(std::move(path));
    } else {
      finish(std::move(path));
    }
  }
  live_ = std::move(live);
  if (!live_.empty() && !can_improve()) live_.clear();
}

void Beam::finish(Path path) {
  path.score = score(path.log_prob, length_, path.last->token == eos_);
  const auto later = std::find_if(finished_.begin(), finished_.end(), [&](const Path& other) {
    return options_->sample ? other.number > path.number : other.score < path.score;
  });
  finished_.insert(later, std::move(path));
  if (options_->gnmt) return;
  if (std::ssize(finished_) > options_->n_best) finished_.pop_back();
  --width_;
}

double Beam::score(double log_prob, int length, bool ends_with_eos) const {
  const double base = options_->gnmt ? (5 + length - ends_with_eos) / 6.0 : length;
  return log_prob / std::pow(base, options_->length_penalty);
}

// Log-probabilities only fall, so no live hypothesis can end above this bound. Stopping on it
// changes no result.
bool Beam::can_improve() const {
  if (std::ssize(finished_) < options_->n_best) return true;
  const int best_length = options_->length_penalty > 0 ? limit_ : length_;
  return score(live_.front().log_prob, best_length, false) >= finished_[options_->n_best - 1].score;
}

int64_t Beam::deliver(std::span<std::vector<Hypothesis>> hypotheses) {
  if (finished_.empty()) fail_for_want_of_tokens();
  finished_.resize(std::min<size_t>(finished_.size(), options_->n_best));
  std::vector<Hypothesis>& results = hypotheses[place_];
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
  return 1;
}

}  // namespace fastnmt
