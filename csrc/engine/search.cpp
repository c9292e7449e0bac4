#include "csrc/engine/search.h"

#include <algorithm>
#include <deque>
#include <numeric>

namespace fastnmt {
namespace {

// One pass of the products over the weights; see kBlockRows.
constexpr int kBatchRows = 128;
// Enough rows for the encoder's recurrent products to run at full speed.
constexpr size_t kGroupSentences = 32;
// These bound the encoder's working memory and the sentences' own, when sentences are long.
constexpr size_t kGroupTokens = 512;
constexpr size_t kBatchTokens = 4096;

}  // namespace

class Batch {
 public:
  Batch(Search& search, Backend& backend) : search_(search), backend_(backend) {}

  ~Batch() {
    for (int slot = 0; slot < slots_; ++slot) backend_.release(slot);
  }

  // Returns false once there is nothing left to do.
  bool step() {
    refill();
    if (live_.empty()) return false;
    const Selection& selection = backend_.advance(gather_rows());
    for (Sentence& sentence : live_) sentence.beam.extend(selection, backend_);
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
    while (!waiting_.empty() || (rows < kBatchRows && tokens_ < kBatchTokens && encode_group())) {
      rows += waiting_.front().beam.width();
      if (rows > kBatchRows && !live_.empty()) return;
      live_.push_back(std::move(waiting_.front()));
      waiting_.pop_front();
    }
  }

  bool encode_group() {
    std::vector<Source> sources;
    for (const int64_t index : search_.take_group()) {
      if (free_slots_.empty()) free_slots_.push_back(slots_++);
      const int slot = free_slots_.back();
      free_slots_.pop_back();
      const Request& request = search_.requests_[index];
      sources.push_back({slot, request.source});
      waiting_.push_back({index, slot, Beam(request, search_.options_, search_.eos_)});
      tokens_ += request.source.size();
    }
    if (!sources.empty()) backend_.encode(sources);
    return !sources.empty();
  }

  const Step& gather_rows() {
    step_.sentences.clear();
    step_.parents.clear();
    step_.tokens.clear();
    step_.forced.clear();
    step_.k = 1;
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
      tokens_ -= search_.requests_[sentence.request].source.size();
    }
    std::erase_if(live_, [](const Sentence& sentence) { return sentence.beam.done(); });
  }

  Search& search_;
  Backend& backend_;
  std::deque<Sentence> waiting_;  // Encoded, but without room in the batch yet.
  std::vector<Sentence> live_;
  std::vector<int> free_slots_;
  int slots_ = 0;
  size_t tokens_ = 0;
  Step step_;
};

Search::Search(std::span<const Request> requests, const SearchOptions& options, int32_t eos,
               int lanes)
    : requests_(requests),
      options_(options),
      eos_(eos),
      lanes_(lanes),
      order_(requests.size()),
      hypotheses_(requests.size()) {
  // Longest first, so that the batch does not end on a few long sentences.
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_sort(order_.begin(), order_.end(), [&](int64_t a, int64_t b) {
    return requests[a].source.size() > requests[b].source.size();
  });
}

std::span<const int64_t> Search::take_group() {
  const std::lock_guard lock(mutex_);
  const size_t first = taken_, left = order_.size() - first;
  // Groups shrink towards the end, so that the lanes finish together.
  const size_t share = lanes_ == 1 ? left : (left + 2 * lanes_ - 1) / (2 * lanes_);
  for (size_t tokens = 0; taken_ - first < std::min(share, kGroupSentences); ++taken_) {
    tokens += requests_[order_[taken_]].source.size();
    if (tokens > kGroupTokens && taken_ > first) break;
  }
  return std::span(order_).subspan(first, taken_ - first);
}

void Search::run(Backend& backend, const std::function<void()>& between_steps) try {
  Batch batch(*this, backend);
  while (!failed_ && batch.step()) between_steps();
} catch (...) {
  failed_ = true;
  throw;
}

Results Search::take_results() { return {std::move(hypotheses_), rows_}; }

}  // namespace fastnmt
