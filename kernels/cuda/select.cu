// From logits to each row's best tokens, or to a sample, with a block for each row.
//
// One pass gives the log-sum-exp and each thread's best token. One warp then takes tokens in order:
// it reads again only the share of the thread whose token it took. Bans are looked up only for
// those tokens, so they cost the pass nothing.
#include <cfloat>

#include "kernels/cuda/common.h"

namespace fastnmt::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kLoads = 8;  // In flight for each thread.

// Orders tokens by value, and then by the lower id. 0 is no token.
using Key = unsigned long long;

__device__ Key key_of(float value, int id) {
  if (!(value > -INFINITY)) return 0;
  const unsigned bits = __float_as_uint(value + 0.0f);  // -0 and 0 tie.
  return Key{bits >> 31 ? ~bits : bits | 1u << 31} << 32 | ~unsigned(id);
}

__device__ int id_of(Key key) { return int(~unsigned(key)); }

__device__ float value_of(Key key) {
  const unsigned bits = unsigned(key >> 32);
  return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits);
}

struct Shared {
  float warps[kLanes];
  Key bests[kMostThreads], left[kMostThreads];  // For each thread.
  float sums[kMostThreads];
};

__device__ Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }

// Every thread gets the result, and shared().warps keeps each warp's.
template <class Combine>
__device__ float across_block(float value, float nothing) {
  value = across_warp<Combine>(value);
  __syncthreads();
  if (lane() == 0) shared().warps[warp()] = value;
  __syncthreads();
  return across_warp<Combine>(lane() < int(blockDim.x) / kLanes ? shared().warps[lane()] : nothing);
}

struct Logits {
  float* products;
  const float* bias;
  int size;

  __device__ float operator[](int id) const { return products[id] + (bias ? bias[id] : 0); }
};

struct Normaliser {
  float top, log_sum;

  __device__ float operator()(float logit) const { return logit - top - log_sum; }
};

// Also leaves each thread's best token in shared memory, for all to read.
__device__ Normaliser survey(const Logits& logits) {
  float top = -FLT_MAX, sum = 0;
  int best = -1;
  for (int first = threadIdx.x; first < logits.size; first += kLoads * blockDim.x) {
    float values[kLoads];
    const float before = top;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int id = first + i * blockDim.x;
      values[i] = id < logits.size ? logits[id] : -INFINITY;
      if (values[i] > top) top = values[i], best = id;
    }
    sum *= __expf(before - top);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) sum += __expf(values[i] - top);
  }
  shared().bests[threadIdx.x] = best < 0 ? 0 : key_of(top, best);
  const float largest = across_block<Larger>(top, -FLT_MAX);
  return {largest, logf(across_block<Sum>(sum * expf(top - largest), 0))};
}

// Leaves the log of the members' summed probabilities in place of the first one's products.
__device__ Logits mix(const Select& call, int row) {
  float* mixed = row_of(call.outputs[0].logits, row);
  for (int member = 0; member < call.members; ++member) {
    const Select::Output& output = call.outputs[member];
    const Logits logits{row_of(output.logits, row), output.bias, call.vocabulary};
    const Normaliser normalise = survey(logits);
    for (int id = threadIdx.x; id < logits.size; id += blockDim.x) {
      const float a = normalise(logits[id]), b = member ? mixed[id] : -INFINITY;
      mixed[id] = fmaxf(a, b) + log1pf(a == b ? 1 : expf(-fabsf(a - b)));
    }
  }
  return {mixed, nullptr, call.vocabulary};
}

struct Rules {
  const uint8_t* suppressed;
  int unsuppressed;
  const int32_t *bans, *bans_end;

  __device__ bool allow(int id) const {
    for (const int32_t *low = bans, *high = bans_end; low < high;) {
      const int32_t* middle = low + (high - low) / 2;
      if (*middle == id) return false;
      if (*middle < id) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return !suppressed[id] || id == unsuppressed;
  }
};

// A warp's walk through the allowed tokens, best first. A lane looks after every 32nd thread's.
class Ranking {
 public:
  __device__ Ranking(const Logits& logits, const Rules& rules) : logits_(logits), rules_(rules) {
    for (int i = lane(); i < int(blockDim.x); i += kLanes) shared().left[i] = shared().bests[i];
  }

  __device__ Key next() {
    do {
      if (last_) replace_last();
      Key best = 0;
      for (int i = lane(); i < int(blockDim.x); i += kLanes)
        best = Larger()(best, shared().left[i]);
      last_ = across_warp<Larger>(best);
    } while (last_ && !rules_.allow(id_of(last_)));
    return last_;
  }

 private:
  __device__ void replace_last() {
    const int owner = id_of(last_) % blockDim.x;
    Key best = 0;
    for (int id = owner + lane() * blockDim.x; id < logits_.size; id += kLanes * blockDim.x) {
      if (const Key key = key_of(logits_[id], id); key < last_) best = Larger()(best, key);
    }
    best = across_warp<Larger>(best);
    if (lane() == owner % kLanes) shared().left[owner] = best;
  }

  const Logits logits_;
  const Rules rules_;
  Key last_ = 0;
};

// Every lane gets the id drawn from the best k, or -1 if no token is allowed.
__device__ int draw_from_best(const Logits& logits, const Rules& rules,
                              const Select::Settings& settings, double draw) {
  Ranking first(logits, rules);
  Key key = first.next();
  if (!key) return -1;
  const float top = value_of(key);
  const auto weight = [&](Key one) { return expf((value_of(one) - top) / settings.temperature); };
  double sum = 1;
  int count = 1;
  for (; count < settings.k && (key = first.next()) && weight(key) > 0; ++count) sum += weight(key);
  Ranking again(logits, rules);
  for (double target = draw * sum; count > 0 && target >= 0; --count)
    target -= weight(key = again.next());
  return id_of(key);
}

// The place from `begin` whose weight holds `target`, when they are laid end to end. `target` is
// left relative to that weight's start. Some weight is positive.
template <class Weight>
__device__ int locate(int begin, int end, Weight weight, double& target) {
  int found = begin;
  float passed = 0;
  for (int i = begin; i < end; ++i) {
    const float own = weight(i);
    if (!(own > 0)) continue;
    target -= passed;
    found = i, passed = own;
    if (target < own) break;
  }
  return found;
}

// The same from all tokens, in the order of their ids. Only the first thread gets it.
__device__ int draw_from_all(const Logits& logits, const Rules& rules, float temperature,
                             double draw) {
  float top = -INFINITY;
  for (int id = threadIdx.x; id < logits.size; id += blockDim.x)
    if (logits[id] > top && rules.allow(id)) top = logits[id];
  top = across_block<Larger>(top, -INFINITY);
  if (top == -INFINITY) return -1;

  const auto weight = [&](int id) {
    return id < logits.size && rules.allow(id) ? expf((logits[id] - top) / temperature) : 0;
  };
  const int share = int(parts(logits.size, blockDim.x));
  float sum = 0;
  for (int i = 0; i < share; ++i) sum += weight(threadIdx.x * share + i);
  shared().sums[threadIdx.x] = sum;
  double target = draw * across_block<Sum>(sum, 0);
  if (threadIdx.x > 0) return -1;
  const auto of_warp = [](int i) { return shared().warps[i]; };
  const auto of_thread = [](int i) { return shared().sums[i]; };
  const int thread = locate(0, blockDim.x / kLanes, of_warp, target) * kLanes;
  const int id = locate(thread, thread + kLanes, of_thread, target) * share;
  return locate(id, id + share, weight, target);
}

__global__ void __launch_bounds__(kMostThreads) choose(const Select call) {
  const Select::Settings settings = *call.settings;
  const int row = blockIdx.x;
  if (row >= settings.rows) return;
  const Select::Output& only = call.outputs[0];
  const Logits logits = call.members > 1
                            ? mix(call, row)
                            : Logits{row_of(only.logits, row), only.bias, call.vocabulary};
  const Normaliser normalise = survey(logits);
  const int32_t* bans =
      call.ban_ends[settings.rows - 1] <= call.rows ? call.few_bans : call.many_bans;
  const Rules rules{call.suppressed, settings.unsuppressed,
                    bans + (row ? call.ban_ends[row - 1] : 0), bans + call.ban_ends[row]};

  Select::Candidate* out = call.candidates + int64_t{row} * (settings.sample ? 1 : settings.k);
  int count = 0;
  const auto report = [&](int id) {
    if (id < 0) return;
    if (threadIdx.x == 0) out[count] = {fminf(normalise(logits[id]), 0), id};
    ++count;
  };
  if (!(fabsf(normalise.log_sum) < INFINITY)) {
    count = Select::kOverflowed;
  } else if (call.forced[row] >= 0) {
    report(call.forced[row]);
  } else if (settings.sample && settings.k == logits.size) {
    report(draw_from_all(logits, rules, settings.temperature, call.draws[row]));
  } else if (warp() > 0) {
    return;
  } else if (settings.sample) {
    report(draw_from_best(logits, rules, settings, call.draws[row]));
  } else {
    Ranking ranking(logits, rules);
    for (Key key; count < settings.k && (key = ranking.next());) report(id_of(key));
  }
  if (threadIdx.x == 0) call.counts[row] = count;
}

}  // namespace

void launch(const Queue& queue, const Select& call) {
  // Few rows get wide blocks, to finish soon; many get narrow ones, to fill the device.
  const int warps = min(int(parts(call.vocabulary, kLoads * kLanes)),
                        call.rows <= 128 ? kMostThreads / kLanes : kWarps);
  launch(queue, choose, call, call.rows, warps * kLanes, sizeof(Shared));
}

}  // namespace fastnmt::cuda
