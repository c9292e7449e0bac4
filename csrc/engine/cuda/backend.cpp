#include "csrc/engine/cuda/backend.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "csrc/engine/beam.h"

namespace fastnmt::cuda {
namespace {

constexpr int kMostCandidates = kWidestBeam + 1;  // GNMT's search asks for one more.

Capacity capacity_for(int rows) {
  return {.rows = rows,
          .tokens = 16 * rows,
          .group_sentences = rows / 8,
          .group_tokens = std::max(4 * rows, kMostTokens + 1)};
}

// A step runs in the next size of graph: exact up to 8 rows, and at most a fifth idle past 256.
int next_size(int rows) {
  return rows + (rows < 8 ? 1 : int(std::bit_floor(unsigned(rows))) / (rows < 256 ? 2 : 4));
}

}  // namespace

// A step's inputs, laid out alike on the host and the device so that one copy moves them.
struct CudaBackend::Packet {
  Packet(std::byte* start, int rows, int members)
      : settings(reinterpret_cast<Select::Settings*>(start)),
        draws(reinterpret_cast<double*>(settings + 1)),
        tokens(reinterpret_cast<int32_t*>(draws + rows)),
        parents(tokens + rows),
        slots(parents + rows),
        forced(slots + rows),
        ban_ends(forced + rows),
        bans(ban_ends + rows),
        firsts(bans + rows),
        lengths(firsts + members * rows) {}

  static size_t bytes(int rows, int members) {
    static_assert(sizeof(Select::Settings) % alignof(double) == 0);
    return sizeof(Select::Settings) + rows * (sizeof(double) + (6 + 2 * members) * sizeof(int32_t));
  }

  Select::Settings* settings;
  double* draws;
  int32_t *tokens, *parents, *slots, *forced, *ban_ends, *bans;
  int32_t *firsts, *lengths;  // (members, rows)
};

CudaBackend::CudaBackend(std::span<const Member> members, const Address& address, int rows,
                         double share)
    : stream_(address), capacity_(capacity_for(rows)) {
  const Stream::Visit visit(stream_);
  stream_.limit_memory(share);
  std::vector<Select::Output> outputs;
  for (const auto& [program, weights] : members) {
    frames_.push_back(std::make_unique<Frame>(stream_, *program, *weights, capacity_));
    outputs.push_back(frames_.back()->output());
  }
  const int count = int(members.size()), vocabulary = members[0].program->target_vocabulary;
  packet_on_host_ = stream_.allocate_on_host<std::byte>(Packet::bytes(rows, count));
  packet_on_device_ = stream_.allocate<std::byte>(Packet::bytes(rows, count));
  // A row bans no token twice, and besides the EOS only those that it has written.
  bans_on_device_ =
      stream_.allocate<int32_t>(int64_t{rows} * std::min(vocabulary, 2 * kLongestOutput + 1));
  select_ = {.vocabulary = vocabulary,
             .members = count,
             .outputs = stream_.copy_of(outputs),
             .suppressed = members[0].weights->suppressed(),
             .many_bans = bans_on_device_,
             .candidates = stream_.allocate_on_host<Select::Candidate>(rows * kMostCandidates),
             .counts = stream_.allocate_on_host<int32_t>(rows)};
  stream_.start_cublas();

  for (int size = 1; size <= rows && stream_.can_capture(); size = next_size(size)) {
    const int number = stream_.capture([&] { queue_step(size); });
    graphs_.push_back({size, number, std::exchange(stream_.multiply_adds, 0)});
  }
  stream_.wait("planning the steps");
}

void CudaBackend::encode(int member, std::span<const Source> sources) {
  frames_[member]->encode(sources);
}

void CudaBackend::release(int slot) {
  for (const auto& frame : frames_) frame->pool().release(slot);
}

void CudaBackend::queue_step(int rows) {
  stream_.upload(packet_on_device_,
                 std::span(packet_on_host_, Packet::bytes(rows, select_.members)));
  const Packet packet(packet_on_device_, rows, select_.members);
  for (int i = 0; i < select_.members; ++i) {
    frames_[i]->step({rows, packet.tokens, packet.parents, packet.slots, packet.firsts + i * rows,
                      packet.lengths + i * rows, &packet.settings->attention});
  }
  select_.rows = rows, select_.settings = packet.settings, select_.draws = packet.draws;
  select_.forced = packet.forced, select_.ban_ends = packet.ban_ends,
  select_.few_bans = packet.bans;
  stream_.run("choosing tokens", select_);
}

const Selection& CudaBackend::advance(const Step& step) {
  const int rows = step.choice.rows();
  const auto graph = std::find_if(graphs_.begin(), graphs_.end(),
                                  [rows](const Graph& one) { return one.rows >= rows; });
  if (graph == graphs_.end()) {
    write_inputs(step, rows);
    queue_step(rows);
  } else {
    write_inputs(step, graph->rows);
    stream_.replay(graph->number);
    stream_.multiply_adds += graph->multiply_adds;
  }
  stream_.wait("the encoder or a step (CUDA_LAUNCH_BLOCKING=1 names the operation)");
  read_selection(step.choice);
  return selection_;
}

void CudaBackend::write_inputs(const Step& step, int rows) {
  const Choice& choice = step.choice;
  const Packet packet(packet_on_host_, rows, select_.members);
  const int used = choice.rows();
  *packet.settings = {used,
                      std::min(choice.k, select_.vocabulary),
                      choice.unsuppressed,
                      !choice.draws.empty(),
                      choice.temperature,
                      step.attention};
  std::ranges::copy(choice.draws, packet.draws);
  std::ranges::copy(choice.forced, packet.forced);
  std::ranges::copy(step.tokens, packet.tokens);
  std::ranges::copy(step.parents, packet.parents);
  const auto place = [&](Range range, int slot, bool idle) {
    std::fill_n(packet.slots + range.begin, range.size(), slot);
    for (int i = 0; i < select_.members; ++i) {
      const TokenPool& pool = frames_[i]->pool();
      std::fill_n(packet.firsts + i * rows + range.begin, range.size(), pool.first(slot));
      std::fill_n(packet.lengths + i * rows + range.begin, range.size(),
                  idle ? 0 : pool.length(slot));
    }
  };
  for (const auto& [slot, range] : step.sentences) place(range, slot, false);
  // Idle rows start the first sentence again, and attend to nothing.
  place({used, rows}, step.sentences[0].slot, true);
  std::fill(packet.tokens + used, packet.tokens + rows, kNoToken);
  std::fill(packet.parents + used, packet.parents + rows, -1);

  bans_.clear();
  for (int row = 0; row < used; ++row) {
    const size_t first = bans_.size();
    for (const Choice::Ban& ban : choice.bans_of(row)) bans_.push_back(ban.id);
    std::sort(bans_.begin() + first, bans_.end());
    bans_.erase(std::unique(bans_.begin() + first, bans_.end()), bans_.end());
    packet.ban_ends[row] = int(bans_.size());
  }
  if (std::ssize(bans_) > rows) return stream_.upload(bans_on_device_, bans_);
  std::ranges::copy(bans_, packet.bans);
}

void CudaBackend::read_selection(const Choice& choice) {
  const int rows = choice.rows();
  const int k = selection_.k = choice.draws.empty() ? std::min(choice.k, select_.vocabulary) : 1;
  selection_.counts.assign(select_.counts, select_.counts + rows);
  selection_.overflowed = std::ranges::count(selection_.counts, Select::kOverflowed);
  std::ranges::replace(selection_.counts, Select::kOverflowed, 0);
  selection_.candidates.resize(rows * k);
  std::transform(select_.candidates, select_.candidates + rows * k, selection_.candidates.begin(),
                 [](Select::Candidate one) { return cpu::Candidate{one.value, one.id}; });
}

std::span<const float> CudaBackend::attention(int member, int slot, int row) const {
  return {frames_[member]->attention(row), size_t(frames_[member]->pool().length(slot))};
}

}  // namespace fastnmt::cuda
