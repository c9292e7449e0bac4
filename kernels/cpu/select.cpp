// The output layer, with log-sum-exp and top-k as its epilogue: logits never leave the cache.
#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// Each lane's own running log-sum-exp. Lanes meet only at the end of a segment.
struct Running {
  Vec maximum, sum;
};

void offer_block(const float* logits, Range columns, const uint8_t* banned, Shortlist& shortlist) {
  for (int first = columns.begin; first < columns.end; first += kColumnGrain) {
    const float* grain = logits + (first - columns.begin);
    const Vec floor = splat(shortlist.floor);
    uint32_t above = 0;
    for (int i = 0; i < kColumnGrain; i += kLanes)
      above |= greater_bits(load(grain + i), floor) << i;
    for (; above; above &= above - 1) {
      const int i = __builtin_ctz(above);
      if (grain[i] > shortlist.floor && !banned[first + i]) shortlist.offer({grain[i], first + i});
    }
  }
}

// Returns each lane's maximum within the block.
inline Vec accumulate(const float* logits, int count, Running& running) {
  Vec even = load(logits), odd = load(logits + kLanes);
  for (int i = 2 * kLanes; i < count; i += 2 * kLanes) {
    even = max(load(logits + i), even);
    odd = max(load(logits + i + kLanes), odd);
  }
  const Vec largest = max(even, odd), maximum = max(largest, running.maximum);
  even = running.sum * exp_of_negative(running.maximum - maximum);
  odd = Vec{};
  for (int i = 0; i < count; i += 2 * kLanes) {
    even += exp_of_negative(load(logits + i) - maximum);
    odd += exp_of_negative(load(logits + i + kLanes) - maximum);
  }
  running = {maximum, even + odd};
  return largest;
}

}  // namespace

void select(const SelectArgs& args, Range columns) {
  Running running[kBlockRows];
  for_blocks(args.x, args.weight, columns, kBlockColumns, [&](const Block& block) {
    const auto [begin, end] = block.columns;
    const bool opens = begin % kSegmentColumns == 0;
    const bool closes = end % kSegmentColumns == 0 || end == columns.end;
    for (int row = block.rows.begin; row < block.rows.end; ++row) {
      const float* logits = block.row(row);
      Running& state = running[row - block.rows.begin];
      if (opens) state = {splat(-__FLT_MAX__), Vec{}};  // Finite, because padding is -inf.
      const Vec largest = accumulate(logits, end - begin, state);
      if (greater_bits(largest, splat(args.shortlists[row].floor)))
        offer_block(logits, block.columns, args.banned, args.shortlists[row]);
      if (const int id = args.forced[row]; id >= begin && id < end)
        args.forced_logits[row] = logits[id - begin];
      if (closes) {
        float* partial = args.partials[row] + begin / kSegmentColumns * 2;
        partial[0] = max_of(state.maximum);
        partial[1] = sum_of(state.sum * exp_of_negative(state.maximum - partial[0]));
      }
    }
  });
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
