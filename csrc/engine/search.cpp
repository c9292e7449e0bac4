#include "csrc/engine/search.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "csrc/engine/errors.h"
#include "csrc/engine/tree.h"

namespace fastnmt {
namespace {

// A tree widens and then narrows, so a step stays full only if several trees share it. Cutting one
// in two repeats just the prefix at the cut.
constexpr int kTreesInStep = 4;
// A source with more targets is encoded again for the rest, so that lanes can share them. Without
// an encoder that costs nothing.
constexpr size_t kMostTargets = 1024, kMostTargetsWithoutEncoder = 16;

}  // namespace

// A Decoder is a Beam or a Tree.
template <class Decoder>
class Batch {
 public:
  Batch(Search& search, Backend& backend, int lanes)
      : search_(search), backend_(backend), capacity_(backend.capacity()), lanes_(lanes) {
    step_.attention = search.options_.attention;
    step_.choice.unsuppressed = search.options_.unsuppressed;
    step_.choice.temperature = float(search.options_.temperature);
  }

  ~Batch() {
    for (int slot = 0; slot < std::ssize(slots_); ++slot) backend_.release(slot);
  }

  // Returns false once there is nothing left to do.
  bool step() {
    refill();
    if (live_.empty()) return false;
    const Selection& selection = backend_.advance(gather_rows());
    if (selection.overflowed) fail("the model's logits overflow");
    for (Job& job : live_) job.decoder.extend(selection, backend_, job.slot);
    retire();
    return true;
  }

 private:
  struct Job {
    int slot;
    Decoder decoder;
  };
  struct Slot {
    int tokens = 0, jobs = 0;
  };

  void refill() {
    planned_.assign(1, 0);
    for (const Job& job : live_) plan(job);
    while (!waiting_.empty() ||
           (planned_[0] < capacity_.rows && tokens_ < capacity_.tokens && encode_group())) {
      if (plan(waiting_.front()) > capacity_.rows && !live_.empty()) return;
      live_.push_back(std::move(waiting_.front()));
      waiting_.pop_front();
    }
  }

  // Adds its rows to those of the steps to come, and returns the most that one of them then has.
  int plan(const Job& job) {
    const std::span<const int> demand = job.decoder.demand();
    if (planned_.size() < demand.size()) planned_.resize(demand.size());
    int most = 0;
    for (size_t i = 0; i < demand.size(); ++i) most = std::max(most, planned_[i] += demand[i]);
    return most;
  }

  bool encode_group() {
    const std::span<const Search::Sentence> group = search_.take_group(capacity_, lanes_);
    if (group.empty()) return false;
    const Lineup& lineup = search_.lineup_;
    std::vector<Source> sources(group.size());
    for (size_t i = 0; i < group.size(); ++i) sources[i].slot = enqueue(group[i]);
    for (int member = 0; member < std::ssize(lineup.members); ++member) {
      for (size_t i = 0; i < group.size(); ++i)
        sources[i].tokens = lineup.members[member].reads(search_.requests_[group[i].requests[0]]);
      backend_.encode(member, sources);
    }
    return true;
  }

  // Returns the slot that the sentence's jobs share.
  int enqueue(Search::Sentence sentence) {
    if (free_slots_.empty()) {
      free_slots_.push_back(int(slots_.size()));
      slots_.emplace_back();
    }
    const int slot = free_slots_.back();
    free_slots_.pop_back();
    const size_t before = waiting_.size();
    if constexpr (std::is_same_v<Decoder, Tree>) {
      while (!sentence.requests.empty()) {
        waiting_.push_back(
            {slot, Tree(search_.requests_, sentence.requests, capacity_.rows / kTreesInStep)});
      }
    } else {
      waiting_.push_back(
          {slot, Beam(search_.requests_, sentence.requests[0], search_.options_, search_.lineup_)});
    }
    slots_[slot] = {sentence.length, int(waiting_.size() - before)};
    tokens_ += sentence.length;
    return slot;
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
    for (Job& job : live_) {
      const int first = int(step_.tokens.size());
      job.decoder.add_rows(step_);
      step_.sentences.push_back({job.slot, {first, int(step_.tokens.size())}});
    }
    search_.rows_ += step_.tokens.size();
    return step_;
  }

  void retire() {
    for (Job& job : live_) {
      if (!job.decoder.done()) continue;
      search_.finished_ += job.decoder.deliver(search_.hypotheses_);
      if (--slots_[job.slot].jobs) continue;
      backend_.release(job.slot);
      free_slots_.push_back(job.slot);
      tokens_ -= slots_[job.slot].tokens;
    }
    std::erase_if(live_, [](const Job& job) { return job.decoder.done(); });
  }

  Search& search_;
  Backend& backend_;
  const Capacity capacity_;
  const int lanes_;
  std::deque<Job> waiting_;  // Encoded, but without room in the batch yet.
  std::vector<Job> live_;
  std::vector<int> planned_;  // The live jobs' rows in each of the steps to come.
  std::vector<Slot> slots_;
  std::vector<int> free_slots_;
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
  std::vector<int> lengths;
  for (const Request& request : requests) lengths.push_back(lineup.length(request));
  // Longest first, so that the batch does not end on a few long sentences.
  std::iota(order_.begin(), order_.end(), 0);
  std::stable_sort(order_.begin(), order_.end(), [&](int64_t a, int64_t b) {
    if (lengths[a] != lengths[b] || !options.score_only) return lengths[a] > lengths[b];
    const Request &first = requests[a], &second = requests[b];
    return first.sources == second.sources ? first.prefix < second.prefix
                                           : first.sources < second.sources;
  });
  const size_t most = !options.score_only  ? 1
                      : lineup.has_encoder ? kMostTargets
                                           : kMostTargetsWithoutEncoder;
  for (std::span<const int64_t> left = order_; !left.empty();) {
    size_t count = 1;
    while (count < std::min(most, left.size()) &&
           requests[left[count]].sources == requests[left[0]].sources)
      ++count;
    sentences_.push_back({left.first(count), lengths[left[0]]});
    left = left.subspan(count);
  }
}

std::span<const Search::Sentence> Search::take_group(const Capacity& capacity, int lanes) {
  const std::lock_guard lock(mutex_);
  const size_t first = taken_, left = sentences_.size() - first;
  // Groups shrink towards the end, so that the lanes finish together.
  const size_t share = lanes == 1 ? left : (left + 2 * lanes - 1) / (2 * lanes);
  for (int tokens = 0; taken_ - first < std::min<size_t>(share, capacity.group_sentences);
       ++taken_) {
    tokens += sentences_[taken_].length;
    if (tokens > capacity.group_tokens && taken_ > first) break;
  }
  return std::span(sentences_).subspan(first, taken_ - first);
}

template <class Decoder>
void Search::drain(Backend& backend, int lanes, const std::function<void()>& between_steps) {
  Batch<Decoder> batch(*this, backend, lanes);
  while (!failed_ && batch.step()) between_steps();
}

void Search::run(Backend& backend, int lanes, const std::function<void()>& between_steps) try {
  if (options_.score_only) {
    drain<Tree>(backend, lanes, between_steps);
  } else {
    drain<Beam>(backend, lanes, between_steps);
  }
  // This may be the only lane that can cancel, and another may have minutes of work left.
  constexpr std::chrono::milliseconds kWatchInterval{10};
  const auto over = [&] { return failed_ || finished_ == std::ssize(requests_); };
  for (std::unique_lock lock(mutex_); !lane_ended_.wait_for(lock, kWatchInterval, over);) {
    lock.unlock();
    between_steps();
    lock.lock();
  }
  lane_ended_.notify_all();
} catch (...) {
  failed_ = true;
  throw;
}

Results Search::take_results() { return {std::move(hypotheses_), int64_t(taken_), rows_}; }

}  // namespace fastnmt
