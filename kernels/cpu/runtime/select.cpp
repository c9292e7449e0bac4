#include <cmath>
#include <limits>

#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr auto better = [](const Candidate& a, const Candidate& b) {
  return (a.value > b.value) | ((a.value == b.value) & (a.id < b.id));  // Without branches.
};

double log_sum_exp(const float* partials, int segments) {
  float maximum = -kInfinity;
  for (int i = 0; i < segments; ++i) maximum = std::max(maximum, partials[2 * i]);
  double sum = 0;
  for (int i = 0; i < segments; ++i)
    sum += partials[2 * i + 1] * std::exp(partials[2 * i] - maximum);
  return maximum + std::log(sum);
}

}  // namespace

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

Selector::Selector(const Kernels& kernels, const Matrix& weight, std::span<const float> bias,
                   std::span<const int32_t> banned)
    : weight_(kernels, weight, bias, {0, weight.rows}), banned_(weight_.padded_units(), 1) {
  std::fill_n(banned_.begin(), weight.rows, 0);
  for (const int32_t id : banned) banned_[id] = 1;
}

void Selector::run(Context& context, ConstRows x, std::span<const int32_t> forced, int k,
                   Selection& out) const {
  const int rows = int(forced.size()), columns = weight_.padded_units();
  const int segments = int(round_up(columns, kSegmentColumns) / kSegmentColumns);
  const int parts = weight_.plan(context, rows, kSegmentColumns);
  // Each part has its own shortlists, on its own cache lines.
  const int64_t part_stride = round_up(rows, 8);
  Candidate* heaps = context.candidates.reserve((parts * part_stride + parts) * k);
  Shortlist* shortlists = context.shortlists.reserve(parts * part_stride);
  const Operand operand = weight_.prepare(context, x, rows);
  float* forced_logits = context.floats[0].reserve(rows);
  const Rows partials = context.floats[1].rows(rows, 2 * segments);

  context.team->split(columns, kSegmentColumns, parts, [&](Range mine, int part) {
    const int64_t first = part * part_stride;
    for (int row = 0; row < rows; ++row) {
      const float floor = forced[row] < 0 ? -kInfinity : kInfinity;
      shortlists[first + row] = {heaps + (first + row) * k, 0, k, floor};
    }
    weight_.kernels().select({operand, weight_.panels(), banned_.data(), shortlists + first,
                              forced.data(), forced_logits, partials},
                             mine);
  });

  out.k = k;
  out.candidates.resize(int64_t{rows} * k);
  out.counts.resize(rows);
  Candidate* const merged = heaps + parts * part_stride * k;
  for (int row = 0; row < rows; ++row) {
    Candidate* end = merged;
    if (forced[row] >= 0) *end++ = {forced_logits[row], forced[row]};
    for (int part = 0; part < parts; ++part) {
      const Shortlist& shortlist = shortlists[part * part_stride + row];
      end = std::copy_n(shortlist.heap, shortlist.size, end);
    }
    std::sort(merged, end, better);
    const double total = log_sum_exp(partials[row], segments);
    out.counts[row] = std::isfinite(total) ? std::min(k, int(end - merged)) : 0;
    for (int i = 0; i < out.counts[row]; ++i) {
      const float log_prob = float(std::min(merged[i].value - total, 0.0));
      out.candidates[int64_t{row} * k + i] = {log_prob, merged[i].id};
    }
  }
}

}  // namespace fastnmt::cpu
