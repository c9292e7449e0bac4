#include "csrc/engine/search.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "csrc/engine/errors.h"

namespace fastnmt {

class Batch {
 public:
  Batch(Search& search, Backend& backend, int lanes)
      : search_(search), backend_(backend), capacity_(backend.capacity()), lanes_(lanes) {
    step_.attention = search.options_.attention;
    step_.choice.unsuppressed = search.options_.unsuppressed;
    step_.choice.temperature = float(search.options_.temperature);
  }

  ~Batch() {
    for (int slot = 0; slot < slots_; ++slot) backend_.release(slot);
  }

  // Returns false once there is nothing left to do.
  bool step() {
    refill();
    if (live_.empty()) return false;
    const Selection& selection = backend_.advance(gather_rows());
    if (selection.overflowed) fail("the model's logits overflow");
    for (Sentence& sentence : live_) sentence.beam.extend(selection, backend_, sentence.slot);
    retire();
    return true;
  }

 private:
  struct Sentence {
    int64_t request;
    int slot;
    Beam beam;
  };

  void refill() {
    int rows = 0;
    for (const Sentence& sentence : live_) rows += sentence.beam.width();
    while (!waiting_.empty() ||
           (rows < capacity_.rows && tokens_ < capacity_.tokens && encode_group())) {
      rows += waiting_.front().beam.width();
      if (rows > capacity_.rows && !live_.empty()) return;
      live_.push_back(std::move(waiting_.front()));
      waiting_.pop_front();
    }
  }

  bool encode_group() {
    const std::span<const int64_t> group = search_.take_group(capacity_, lanes_);
    if (group.empty()) return false;
    const Lineup& lineup = search_.lineup_;
    std::vector<Source> sources(group.size());
    for (size_t i = 0; i < group.size(); ++i) {
      if (free_slots_.empty()) free_slots_.push_back(slots_++);
      const int slot = free_slots_.back();
      free_slots_.pop_back();
      const Request& request = search_.requests_[group[i]];
      sources[i].slot = slot;
      waiting_.push_back({group[i], slot, Beam(request, search_.options_, lineup)});
      tokens_ += search_.lengths_[group[i]];
    }
    for (int member = 0; member < std::ssize(lineup.members); ++member) {
      for (size_t i = 0; i < group.size(); ++i)
        sources[i].tokens = lineup.members[member].reads(search_.requests_[group[i]]);
      backend_.encode(member, sources);
    }
    return true;
  }

  const Step& gather_rows() {
    step_.sentences.clear();
    step_.parents.clear();
    step_.tokens.clear();
    step_.choice.forced.clear();
    step_.choice.bans.clear();
    step_.choice.draws.clear();
    const SearchOptions& options = search_.options_;
    step_.choice.k = !options.sample ? 1
                     : options.top_k ? options.top_k
                                     : search_.lineup_.vocabulary;
    for (Sentence& sentence : live_) {
      const int first = int(step_.tokens.size());
      sentence.beam.add_rows(step_);
      step_.sentences.push_back({sentence.slot, {first, int(step_.tokens.size())}});
    }
    search_.rows_ += step_.tokens.size();
    return step_;
  }

  void retire() {
    for (Sentence& sentence : live_) {
      if (!sentence.beam.done()) continue;
      search_.hypotheses_[sentence.request] = sentence.beam.results();
      ++search_.finished_;
      backend_.release(sentence.slot);
      free_slots_.push_back(sentence.slot);
      tokens_ -= search_.lengths_[sentence.request];
    }
    std::erase_if(live_, [](const Sentence& sentence) { return sentence.beam.done(); });
  }

  Search& search_;
  Backend& backend_;
  const Capacity capacity_;
  const int lanes_;
  std::deque<Sentence> waiting_;  // Encoded, but without room in the batch yet.
  std::vector<Sentence> live_;
  std::vector<int> free_slots_;
  int slots_ = 0;
  int tokens_ = 0;
  Step step_;
};

Search::Search(std::span<const Request> requests, const SearchOptions& options,
               const Lineup& lineup)
    : requests_(requests),
      options_(options),
      lineup_(lineup),
      order_(requests.size()),
      hypotheses_(requests.size()) {
  for (const Request& request : requests) lengths_.push_back(lineup.length(request));
  // Longest first, so that the batch does not end on a few long sentences.
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_sort(order_.begin(), order_.end(),
                   [&](int64_t a, int64_t b) { return lengths_[a] > lengths_[b]; });
}

std::span<const int64_t> Search::take_group(const Capacity& capacity, int lanes) {
  const std::lock_guard lock(mutex_);
  const size_t first = taken_, left = order_.size() - first;
  // Groups shrink towards the end, so that the lanes finish together.
  const size_t share = lanes == 1 ? left : (left + 2 * lanes - 1) / (2 * lanes);
  for (int tokens = 0; taken_ - first < std::min<size_t>(share, capacity.group_sentences);
       ++taken_) {
    tokens += lengths_[order_[taken_]];
    if (tokens > capacity.group_tokens && taken_ > first) break;
  }
  return std::span(order_).subspan(first, taken_ - first);
}

void Search::run(Backend& backend, int lanes, const std::function<void()>& between_steps) try {
  Batch batch(*this, backend, lanes);
  while (!failed_ && batch.step()) between_steps();
} catch (...) {
  failed_ = true;
  throw;
}

Results Search::take_results() { return {std::move(hypotheses_), rows_}; }

}  // namespace fastnmt
