// The CUDA library's entry for the engine, which needs no CUDA header or runtime of its own.
#pragma once

#include <cstddef>
#include <functional>

#include "kernels/cuda/calls.h"

namespace fastnmt::cuda {

// Changes with anything in this header or in calls.h, so that a stale library is refused.
constexpr int kInterface = 2;

// A stream on one device, with the memory and the graphs that it owns. One thread at a time may
// call it, between `enter` and `leave`. Failures throw std::runtime_error.
class Gpu {
 public:
  virtual ~Gpu() = default;
  virtual const char* name() const = 0;
  // Makes the device the thread's current one, and returns the context that was, if any.
  virtual void* enter() = 0;
  virtual void leave(void* previous) noexcept = 0;

  virtual size_t free_bytes() = 0;
  // Null if there is no room. Kernels can write to the host's memory too, which is pinned.
  virtual void* allocate(size_t bytes) = 0;
  virtual void* allocate_on_host(size_t bytes) = 0;
  virtual void release(void* memory) = 0;
  // Loads cuBLAS, which a Product of many rows needs.
  virtual void start_cublas(void* workspace, size_t bytes) = 0;
  // Whether a GruCall of this size can have all its blocks resident.
  virtual bool holds_gru(int size) const = 0;

  // These only queue work. Memory that is not pinned is read before `upload` returns.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  virtual void run(const Call& call) = 0;
  virtual void replay(int graph) = 0;

  // Returns the number of a graph of what `queue` queues.
  virtual int capture(const std::function<void()>& queue) = 0;
  virtual void wait() = 0;
};

}  // namespace fastnmt::cuda

// Null if the library was built for another interface.
extern "C" __attribute__((visibility("default"))) fastnmt::cuda::Gpu* fastnmt_cuda_open(
    int interface, int device);
