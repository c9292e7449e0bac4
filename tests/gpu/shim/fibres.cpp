// The shim's scheduler. See cuda_runtime.h.
#include <ucontext.h>

#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx;

namespace fastnmt::cuda {
float4 shared_memory[128 * 1024 / sizeof(float4)];
}

extern "C" {
int shim_reversed = 0;  // The order of blocks, of warps and of lanes.
int shim_multiprocessors = 132;
}

namespace shim {

size_t allowed_shared_bytes = 48 * 1024;

namespace {

constexpr size_t kLanes = 32, kStackBytes = 32 * 1024;
constexpr int kPoison = 0xFF;  // As floats, NaN.

enum Wait { kNothing, kWarp, kBlock, kGrid, kEnd };

struct Fibre {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  Wait wait = kNothing;
  float value = 0;
  int distance = 0;
};

ucontext_t scheduler;
Fibre* current;
std::function<void()> body;
const char* failure;

void wait_for(Wait wait) {
  current->wait = wait;
  swapcontext(&current->context, &scheduler);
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
      swapcontext(&scheduler, &(current = one.data())->context);
      return current->wait;
    });
    if (wait != kWarp) return wait;
    float values[kLanes];
    for (size_t i = 0; i < kLanes; ++i) values[i] = lanes[i].value;
    for (size_t i = 0; i < kLanes; ++i) lanes[i].value = values[(i ^ lanes[i].distance) % kLanes];
  }
}

}  // namespace

void sync_grid() { wait_for(kGrid); }

cudaError_t launch(unsigned blocks, unsigned threads, size_t shared_bytes,
                   std::function<void()> kernel) try {
  if (int(blocks) > shim_multiprocessors) return cudaErrorCooperativeLaunchTooLarge;
  if (shared_bytes > allowed_shared_bytes) throw "too much shared memory";
  body = kernel;
  std::vector<Fibre> fibres(blocks * threads);
  for (Fibre& fibre : fibres) {
    getcontext(&fibre.context);
    fibre.context.uc_stack = {.ss_sp = fibre.stack.get(), .ss_size = kStackBytes};
    makecontext(&fibre.context, [] { body(), wait_for(kEnd); }, 0);
  }

  const std::span shared(reinterpret_cast<unsigned char*>(fastnmt::cuda::shared_memory),
                         sizeof fastnmt::cuda::shared_memory);
  std::vector kept(blocks, std::vector<unsigned char>(shared_bytes, kPoison));
  std::ranges::fill(shared, kPoison);
  const auto run_block = [&](size_t block, std::span<Fibre> own) {
    blockIdx.x = block;
    std::ranges::copy(kept[block], shared.begin());
    Wait wait = kBlock;
    while (wait == kBlock) wait = run_parts(own, kLanes, run_warp);
    std::copy_n(shared.begin(), shared_bytes, kept[block].begin());
    return wait;
  };
  while (run_parts(fibres, threads, run_block) == kGrid) {
  }
  if (std::ranges::any_of(shared.subspan(shared_bytes), [](int x) { return x != kPoison; }))
    throw "a write past the end of shared memory";
  return cudaSuccess;
} catch (const char* reason) {
  failure = reason;
  return kShimFailure;
}

}  // namespace shim

void __syncthreads() { shim::wait_for(shim::kBlock); }

float __shfl_xor_sync(unsigned, float value, int distance) {
  shim::current->value = value;
  shim::current->distance = distance;
  shim::wait_for(shim::kWarp);
  return shim::current->value;
}

const char* cudaGetErrorString(cudaError_t) { return shim::failure; }
