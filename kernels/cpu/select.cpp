// The output layer, with log-sum-exp and top-k as its epilogue: logits never leave the cache.
// Ensembles, long shortlists and draws from all tokens keep them, and then work a row at a time.
#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// Each lane's own running log-sum-exp. Lanes meet only at the end of a segment.
struct Running {
  Vec maximum, sum;
};

[[gnu::always_inline]] inline uint32_t bits_above(const float* grain, float floor) {
  uint32_t above = 0;
  for (int i = 0; i < kColumnGrain; i += kLanes)
    above |= greater_bits(load(grain + i), splat(floor)) << i;
  return above;
}

[[gnu::always_inline]] inline void offer_block(const float* logits, Range columns,
                                               const uint8_t* banned, Shortlist& shortlist) {
  for (int first = columns.begin; first < columns.end; first += kColumnGrain) {
    const float* grain = logits + (first - columns.begin);
    for (uint32_t above = bits_above(grain, shortlist.floor); above; above &= above - 1) {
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

// Calls take(row, logits, columns, each lane's maximum) for each row of each block.
template <class Take>
void select_with(const SelectArgs& args, Range columns, Take take) {
  Running running[kBlockRows];
  for_blocks(args.x, args.weight, columns, kBlockColumns, [&](const Block& block) {
    const auto [begin, end] = block.columns;
    const bool opens = begin % kSegmentColumns == 0;
    const bool closes = end % kSegmentColumns == 0 || end == columns.end;
    for (int row = block.rows.begin; row < block.rows.end; ++row) {
      const float* logits = block.row(row);
      Running& state = running[row - block.rows.begin];
      if (opens) state = {splat(-__FLT_MAX__), Vec{}};  // Finite, because padding is -inf.
      take(row, logits, block.columns, accumulate(logits, end - begin, state));
      if (closes) {
        float* partial = args.partials[row] + begin / kSegmentColumns * 2;
        partial[0] = max_of(state.maximum);
        partial[1] = sum_of(state.sum * exp_of_negative(state.maximum - partial[0]));
      }
    }
  });
}

// log(1 + x) for x in [0, 1], as 2 atanh(s) with s <= 1/3. The first term left out is below 1e-8.
inline Vec log_of_one_plus(Vec x) {
  const Vec s = x / (x + 2.0f), square = s * s;
  Vec series = splat(2.0f / 13);
  for (int power = 11; power > 0; power -= 2) series = fma(series, square, splat(2.0f / power));
  return series * s;
}

}  // namespace

void select(const SelectArgs& args, Range columns) {
  if (args.logits.data) {
    return select_with(args, columns, [&](int row, const float* logits, Range block, Vec) {
      float* to = args.logits[row] + block.begin;
      for (int i = 0; i < block.size(); i += kLanes) store(to + i, load(logits + i));
    });
  }
  select_with(args, columns, [&](int row, const float* logits, Range block, Vec largest) {
    if (greater_bits(largest, splat(args.shortlists[row].floor)))
      offer_block(logits, block, args.banned, args.shortlists[row]);
    if (const int id = args.forced[row]; id >= block.begin && id < block.end)
      args.forced_logits[row] = logits[id - block.begin];
  });
}

void offer(const float* logits, Range columns, const uint8_t* banned, Shortlist& shortlist) {
  offer_block(logits, columns, banned, shortlist);
}

int count_above(const float* logits, int size, float floor) {
  Ints even{}, odd{};  // A comparison that holds is -1.
  for (int i = 0; i < size; i += 2 * kLanes) {
    even -= load(logits + i) > floor;
    odd -= load(logits + i + kLanes) > floor;
  }
  int count = 0;
  for (int lane = 0; lane < kLanes; ++lane) count += even[lane] + odd[lane];
  return count;
}

int gather_above(const float* logits, int size, float floor, Candidate* out) {
  int count = 0;
  for (int first = 0; first < size; first += kColumnGrain) {
    for (uint32_t above = bits_above(logits + first, floor); above; above &= above - 1) {
      const int id = first + __builtin_ctz(above);
      out[count++] = {logits[id], id};
    }
  }
  return count;
}

void mix(const float* x, float x_shift, float* total, float total_shift, int size) {
  for_vectors(0, size, [&](int i, auto lanes) {
    const Vec a = lanes.get(x + i) - x_shift, b = lanes.get(total + i) - total_shift;
    lanes.put(total + i, max(a, b) + log_of_one_plus(exp_of_negative(-abs(a - b))));
  });
}

void weigh(const float* logits, int size, float scale, float* weights, float* sums) {
  Vec even = splat(-__FLT_MAX__), odd = even;
  for (int i = 0; i < size; i += 2 * kLanes) {
    even = max(load(logits + i), even);
    odd = max(load(logits + i + kLanes), odd);
  }
  const float maximum = max_of(max(even, odd));
  for (int first = 0; first < size; first += kColumnGrain) {
    Vec sum{};
    for (int i = first; i < first + kColumnGrain; i += kLanes) {
      const Vec x = load(logits + i);
      const Vec weight = x > -kInfinity ? exp_of_negative((x - maximum) * scale) : Vec{};
      store(weights + i, weight);
      sum += weight;
    }
    sums[first / kColumnGrain] = sum_of(sum);
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
