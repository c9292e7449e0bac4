// The shim's scheduler. See cuda_runtime.h.
#include <ucontext.h>

#include <span>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim;

namespace fastnmt::cuda {
float4 shared_memory[128 * 1024 / sizeof(float4)];
}

extern "C" {
int shim_reversed = 0;  // The order of blocks, of warps and of lanes.
}

namespace shim {
namespace {

constexpr size_t kLanes = 32, kStackBytes = 16 * 1024, kGuardBytes = 4096;
constexpr int kPoison = 0xFF;  // As floats, NaN.

enum Wait { kNothing, kWarp, kBlock, kGrid, kEnd };

// swapcontext makes a system call, so it only starts a fibre, and these jumps do the rest.
struct Point {
  void* registers[5];
};

[[gnu::noipa, noreturn]] void jump(Point& to) { __builtin_longjmp(to.registers, 1); }

[[gnu::noipa]] void swap(Point& from, Point& to) {
  if (!__builtin_setjmp(from.registers)) jump(to);
}

struct Fibre {
  Point point;
  Wait wait = kEnd;
  uint64_t value = 0;
  int distance = 0;
};

Point scheduler;
Fibre* current;
const Work* body;

void wait_for(Wait wait) {
  current->wait = wait;
  swap(current->point, scheduler);
}

// Leaves the fibre waiting for its first kernel. It runs one after another, and is never freed.
[[gnu::noipa]] void start(Fibre& fibre) {
  static ucontext_t context;
  getcontext(&context);
  // Odd sizes, so that the stacks' tops do not all fall in one set of the cache.
  context.uc_stack = {.ss_sp = new char[kStackBytes + 256], .ss_size = kStackBytes};
  makecontext(
      &context,
      [] {
        for (;;) wait_for(kEnd), (*body)();
      },
      0);
  current = &fibre;
  if (!__builtin_setjmp(scheduler.registers)) setcontext(&context);
}

// Calls run(i, part) for each equal part of `fibres`. They must all stop at the same barrier.
template <class Run>
Wait run_parts(std::span<Fibre> fibres, size_t size, const Run& run) {
  const size_t parts = fibres.size() / size;
  Wait first = kNothing;
  for (size_t n = 0; n < parts; ++n) {
    const size_t i = shim_reversed ? parts - 1 - n : n;
    const Wait wait = run(i, fibres.subspan(i * size, size));
    if (n && wait != first) throw "threads wait at different barriers";
    first = wait;
  }
  return first;
}

Wait run_warp(size_t warp, std::span<Fibre> lanes) {
  for (;;) {
    const Wait wait = run_parts(lanes, 1, [&](size_t lane, std::span<Fibre> one) {
      threadIdx.x = warp * kLanes + lane;
      swap(scheduler, (current = one.data())->point);
      return current->wait;
    });
    if (wait != kWarp) return wait;
    uint64_t values[kLanes];
    for (size_t i = 0; i < kLanes; ++i) values[i] = lanes[i].value;
    for (size_t i = 0; i < kLanes; ++i) lanes[i].value = values[(i ^ lanes[i].distance) % kLanes];
  }
}

std::span<Fibre> fibres_at_rest(size_t count) {
  static std::vector<Fibre> fibres;
  const size_t had = fibres.size();
  fibres.resize(max(count, had));
  for (size_t i = 0; i < count; ++i)  // A fault leaves some in the middle of a kernel.
    if (i >= had || fibres[i].wait != kEnd) start(fibres[i]);
  return std::span(fibres).first(count);
}

}  // namespace

void sync_grid() { wait_for(kGrid); }

uint64_t exchange(uint64_t value, int distance) {
  current->value = value;
  current->distance = distance;
  wait_for(kWarp);
  return current->value;
}

void run_kernel(unsigned blocks, unsigned threads, size_t shared_bytes, bool together,
                const Work& kernel) {
  body = &kernel;
  blockDim.x = threads;
  const std::span<Fibre> fibres = fibres_at_rest((together ? blocks : 1) * threads);
  const std::span shared(reinterpret_cast<unsigned char*>(fastnmt::cuda::shared_memory),
                         shared_bytes + kGuardBytes);
  std::ranges::fill(shared, kPoison);
  const auto run_block = [&](size_t block, std::span<Fibre> own) {
    blockIdx.x = block;
    Wait wait = kBlock;
    while (wait == kBlock) wait = run_parts(own, kLanes, run_warp);
    return wait;
  };

  std::vector kept(together ? blocks : 0, std::vector<unsigned char>(shared_bytes, kPoison));
  const auto resume_block = [&](size_t block, std::span<Fibre> own) {
    std::ranges::copy(kept[block], shared.begin());
    const Wait wait = run_block(block, own);
    std::copy_n(shared.begin(), shared_bytes, kept[block].begin());
    return wait;
  };
  while (together && run_parts(fibres, threads, resume_block) == kGrid) {
  }
  for (unsigned n = 0; n < blocks && !together; ++n) {
    std::fill_n(shared.begin(), shared_bytes, kPoison);
    if (run_block(shim_reversed ? blocks - 1 - n : n, fibres) != kEnd)
      throw "a grid's barrier, in a launch that is not cooperative";
  }
  if (std::ranges::any_of(shared.subspan(shared_bytes), [](int x) { return x != kPoison; }))
    throw "a write past the end of shared memory";
}

}  // namespace shim

void __syncthreads() { shim::wait_for(shim::kBlock); }
