#include "kernels/cpu/runtime/select.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/cpu/runtime/ranking.h"

namespace fastnmt::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

double log_sum_exp(const float* partials, int segments) {
  float maximum = -kInfinity;
  for (int i = 0; i < segments; ++i) maximum = std::max(maximum, partials[2 * i]);
  double sum = 0;
  for (int i = 0; i < segments; ++i)
    sum += partials[2 * i + 1] * std::exp(partials[2 * i] - maximum);
  return maximum + std::log(sum);
}

// The index whose weight holds `target`, when they are laid end to end; or -1 if all are zero.
// `target` is left relative to that weight's start.
int locate(std::span<const float> weights, double& target) {
  int found = -1;
  for (int i = 0; i < std::ssize(weights); ++i) {
    if (!(weights[i] > 0)) continue;
    if (found >= 0) target -= weights[found];
    found = i;
    if (target < weights[i]) break;
  }
  return found;
}

double sum_of(std::span<const float> weights) {
  return std::accumulate(weights.begin(), weights.end(), 0.0);
}

// One call of `select`.
class Chooser {
 public:
  Chooser(Context& context, const Selector& layer, const Choice& choice, Selection& out)
      : context_(context),
        layer_(layer),
        kernels_(layer.weight.kernels()),
        choice_(choice),
        out_(out),
        rows_(choice.rows()),
        columns_(layer.weight.padded_units()),
        segments_(int(round_up(columns_, kSegmentColumns) / kSegmentColumns)),
        k_(std::min(choice.k, layer.weight.units())),
        partials_(context.floats[1].rows(rows_, 2 * segments_)),
        banned_(layer.banned.data()) {
    if (choice.unsuppressed >= 0) {
      own_banned_ = layer.banned;
      own_banned_[choice.unsuppressed] = 0;
      banned_ = own_banned_.data();
    }
    out.k = choice.draws.empty() ? k_ : 1;
    out.candidates.resize(int64_t{rows_} * out.k);
    out.counts.assign(rows_, 0);
    out.overflowed = false;
  }

  bool draws_from_all() const { return !choice_.draws.empty() && k_ == layer_.weight.units(); }

  // Whether heaps of this size would take longer than storing the logits and ranking them.
  bool is_long(int64_t shortlist) const { return shortlist >= std::max(24, columns_ / 512); }

  int64_t longest_shortlist() const {
    int64_t most = k_;
    for (int row = 0; row < rows_ && !choice_.bans.empty(); ++row)
      most = std::max<int64_t>(most, capacity_of(row));
    return most;
  }

  // The product's epilogue keeps the best candidates: k, and one more for each of the row's bans.
  void from_shortlists(ConstRows x) {
    const int64_t most = longest_shortlist();
    const int parts = layer_.weight.plan(context_, rows_, kSegmentColumns);
    // Each part has its own shortlists, on its own cache lines.
    const int64_t part_stride = round_up(rows_, 8);
    Candidate* heaps = context_.candidates.reserve((parts * part_stride + parts) * most);
    Shortlist* shortlists = context_.shortlists.reserve(parts * part_stride);
    const Operand operand = layer_.weight.prepare(context_, x, rows_);
    float* forced_logits = context_.floats[0].reserve(rows_);
    float* weights = context_.floats[4].reserve(scratch_to_draw(k_));

    context_.team->split(columns_, kSegmentColumns, parts, [&](Range mine, int part) {
      const int64_t first = part * part_stride;
      for (int row = 0; row < rows_; ++row) {
        const float floor = choice_.forced[row] < 0 ? -kInfinity : kInfinity;
        shortlists[first + row] = {heaps + (first + row) * most, 0, capacity_of(row), floor};
      }
      kernels_.select({operand, layer_.weight.panels(), banned_, shortlists + first,
                       choice_.forced.data(), forced_logits, partials_},
                      mine);
    });

    Candidate* const merged = heaps + parts * part_stride * most;
    for (int row = 0; row < rows_; ++row) {
      Candidate* end = merged;
      for (int part = 0; part < parts; ++part) {
        const Shortlist& shortlist = shortlists[part * part_stride + row];
        end = std::copy_n(shortlist.heap, shortlist.size, end);
      }
      for (const Choice::Ban& ban : choice_.bans_of(row))
        end = std::remove_if(merged, end, [&](Candidate one) { return one.id == ban.id; });
      if (choice_.forced[row] >= 0) *end++ = {forced_logits[row], choice_.forced[row]};
      std::sort(merged, end, better);
      finish(row, {merged, end}, log_sum_exp(partials_[row], segments_), weights);
    }
    out_.overflowed = overflowed_;
  }

  // Stores every logit, and mixes in the other outputs' one at a time.
  void from_logits(std::span<const Output> outputs) {
    const Rows mixed = context_.floats[2].rows(rows_, columns_);
    std::vector<double> totals(rows_);  // mixed - total is the log of the probabilities' sum.
    const int parts = context_.team->parts(rows_, int64_t{rows_} * columns_ * kWorkForLogit);
    const auto for_rows = [&](const auto& task) {
      context_.team->split(rows_, 1, parts, [&](Range mine, int part) {
        for (int row = mine.begin; row < mine.end; ++row) task(row, part);
      });
    };

    store_logits(outputs[0], mixed);
    for (int row = 0; row < rows_; ++row) totals[row] = log_sum_exp(partials_[row], segments_);
    for (const Output& output : outputs.subspan(1)) {
      const Rows logits = context_.floats[3].rows(rows_, columns_);
      store_logits(output, logits);
      for_rows([&](int row, int) {
        const double total = log_sum_exp(partials_[row], segments_);
        kernels_.mix(logits[row], float(total), mixed[row], float(totals[row]),
                     layer_.weight.units());
        totals[row] = std::isfinite(total + totals[row]) ? 0 : kInfinity;
      });
    }

    const View<Candidate> heaps = context_.candidates.rows(parts, is_long(k_) ? 2 * columns_ : k_);
    const Rows weights = context_.floats[4].rows(parts, scratch_to_draw(columns_));
    for_rows([&](int row, int part) {
      const double total = totals[row] + std::log(outputs.size());
      finish(row, shortlist(row, mixed[row], float(total), heaps[part], weights[part]), total,
             weights[part]);
    });
    out_.overflowed = overflowed_;
  }

 private:
  // A pass with an exponential costs about this many of a product's multiply-adds.
  static constexpr int kWorkForLogit = 16;

  int capacity_of(int row) const { return k_ + int(choice_.bans_of(row).size()); }

  void store_logits(const Output& output, Rows logits) {
    const Packed& weight = output.layer->weight;
    const SelectArgs args{.x = weight.prepare(context_, output.x, rows_),
                          .weight = weight.panels(),
                          .partials = partials_,
                          .logits = logits};
    context_.team->split(columns_, kSegmentColumns, weight.plan(context_, rows_, kSegmentColumns),
                         [&](Range mine, int) { weight.kernels().select(args, mine); });
  }

  // A row's candidates, best first, somewhere in `to`. A draw from all tokens leaves just one.
  std::span<Candidate> shortlist(int row, float* logits, float total, Candidate* to,
                                 float* weights) const {
    const auto only = [&](int32_t id) { return std::span(&(*to = {logits[id], id}), 1); };
    if (choice_.forced[row] >= 0) return only(choice_.forced[row]);
    for (const Choice::Ban& ban : choice_.bans_of(row)) logits[ban.id] = -kInfinity;
    if (!draws_from_all() && !is_long(k_)) {
      Shortlist best{to, 0, k_, -kInfinity};
      kernels_.offer(logits, {0, columns_}, banned_, best);
      std::sort(to, to + best.size, better);
      return {to, size_t(best.size)};
    }
    for (const int32_t id : layer_.suppressed)
      if (banned_[id]) logits[id] = -kInfinity;
    if (draws_from_all()) {
      const int id = draw(row, logits, columns_, weights);
      return id < 0 ? std::span<Candidate>() : only(id);
    }
    Ranking ranking(kernels_, {logits, size_t(columns_)}, k_, total, to);
    if (choice_.draws.empty()) {
      ranking.sort();
    } else if (ranking.best().size() > 1 && std::isfinite(total)) {
      ranking.sort_band_of(draw_among(row, ranking.best(), weights));  // No other can be drawn.
    }
    return ranking.best();
  }

  int draw_among(int row, std::span<const Candidate> found, float* weights) const {
    const int size = int(round_up(found.size(), kColumnGrain));
    for (int i = 0; i < size; ++i) weights[i] = i < std::ssize(found) ? found[i].value : -kInfinity;
    return draw(row, weights, size, weights);
  }

  // An index into `logits`, which are whole grains and may be `weights`; or -1 if all are -inf.
  int draw(int row, const float* logits, int size, float* weights) const {
    const std::span sums(weights + size, size / kColumnGrain);
    kernels_.weigh(logits, size, 1 / choice_.temperature, weights, sums.data());
    double target = choice_.draws[row] * sum_of(sums);
    const int first = locate(sums, target) * kColumnGrain;
    return first < 0 ? -1 : first + locate({weights + first, kColumnGrain}, target);
  }

  static int64_t scratch_to_draw(int size) {
    return round_up(size, kColumnGrain) / kColumnGrain * (kColumnGrain + 1);
  }

  // Reports the first k of `found`, or one drawn from them.
  void finish(int row, std::span<Candidate> found, double total, float* weights) {
    if (!std::isfinite(total)) return static_cast<void>(overflowed_ = true);
    found = found.first(std::min<size_t>(k_, found.size()));
    if (!choice_.draws.empty() && found.size() > 1)
      found = found.subspan(draw_among(row, found, weights), 1);
    out_.counts[row] = int(found.size());
    Candidate* to = &out_.candidates[int64_t{row} * out_.k];
    for (const auto [logit, id] : found) *to++ = {float(std::min(logit - total, 0.0)), id};
  }

  Context& context_;
  const Selector& layer_;
  const Kernels& kernels_;
  const Choice& choice_;
  Selection& out_;
  const int rows_, columns_, segments_, k_;
  const Rows partials_;
  const uint8_t* banned_;
  std::vector<uint8_t> own_banned_;
  std::atomic<bool> overflowed_ = false;
};

}  // namespace

std::span<const Choice::Ban> Choice::bans_of(int row) const {
  const auto [first, last] = std::equal_range(bans.begin(), bans.end(), Ban{row, 0},
                                              [](Ban a, Ban b) { return a.row < b.row; });
  return {first, last};
}

void Shortlist::offer(Candidate candidate) {
  if (size < capacity) {
    heap[size++] = candidate;
    if (size == capacity) std::make_heap(heap, heap + size, better);
  } else {
    int hole = 0;  // One pass down from the worst, where pop_heap and push_heap would take three.
    for (int child = 1; child < size; hole = child, child = 2 * hole + 1) {
      child += child + 1 < size && better(heap[child], heap[child + 1]);
      if (candidate.value <= heap[child].value) break;
      heap[hole] = heap[child];
    }
    heap[hole] = candidate;
  }
  if (size == capacity) floor = heap[0].value;
}

Selector::Selector(Packed packed, std::span<const int32_t> ids)
    : weight(std::move(packed)),
      suppressed(ids.begin(), ids.end()),
      banned(weight.padded_units(), 1) {
  weight.hide_padding();
  std::fill_n(banned.begin(), weight.units(), 0);
  for (const int32_t id : suppressed) banned[id] = 1;
}

void select(Context& context, std::span<const Output> outputs, const Choice& choice,
            Selection& out) {
  Chooser chooser(context, *outputs[0].layer, choice, out);
  if (outputs.size() > 1 || chooser.draws_from_all() ||
      chooser.is_long(chooser.longest_shortlist()))
    return chooser.from_logits(outputs);
  chooser.from_shortlists(outputs[0].x);
}

}  // namespace fastnmt::cpu
