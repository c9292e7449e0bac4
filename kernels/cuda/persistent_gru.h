// The persistent GRU's entry. fastnmt/ops/cuda_gru.py mirrors it, and checks the shapes.
#pragma once

#include <cstdint>

constexpr int kLargestPersistentGru = 1024;

// One direction of one layer. The pointers are to the device's memory.
struct GruCall {
  const float* gates;      // The input's product: (steps, batch, 3 size), rows strided.
  const float* weight;     // (3 size, size)
  const float* bias;       // Optional, as are the next two.
  const int64_t* lengths;  // (batch)
  const bool* resets;      // (steps, batch)
  float* states;           // (2, batch, size): the first state, and the last in [steps % 2].
  float* scratch;          // (2, batch, size)
  float* out;              // (steps, batch, size), with rows `out_stride` apart.
  // Optional, in place of `lengths`: (batch + 1). Row i's tokens are then starts[i] to before
  // starts[i + 1] of `gates` and `out`, with no padding.
  const int32_t* starts;
  int32_t steps, batch, size, gates_stride, out_stride, reverse, reset_after, device;
};

// Queues the work on `stream`. Returns null, or the reason that it cannot.
extern "C" __attribute__((visibility("default"))) const char* fastnmt_cuda_gru(const GruCall* call,
                                                                               void* stream);
