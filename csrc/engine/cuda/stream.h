// A cuda::Gpu from the library, with typed memory and errors that say what failed.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "csrc/engine/errors.h"
#include "kernels/cuda/gpu.h"

namespace fastnmt::cuda {

struct OutOfMemory : DeviceError {
  using DeviceError::DeviceError;
};

struct Address {
  std::string library;
  int device;
};

// Everything here throws DeviceError.
class Stream {
 public:
  explicit Stream(const Address& address);
  ~Stream();

  // While one lasts, its thread may use the stream.
  class Visit {
   public:
    explicit Visit(Stream& stream);
    Visit(const Visit&) = delete;
    ~Visit() { gpu_.leave(previous_); }

   private:
    Gpu& gpu_;
    void* const previous_;
  };

  const char* name() const { return gpu_->name(); }
  bool holds_gru(int size) const { return gpu_->holds_gru(size); }
  // CUDA does not survive a fork.
  void refuse_after_fork() const;

  // Later allocations may take this share of what is free now.
  void limit_memory(double share);
  template <class T>
  T* allocate(int64_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }
  template <class T>
  T* allocate_on_host(int64_t count) {
    return static_cast<T*>(allocate_host_bytes(count * sizeof(T)));
  }
  Rows rows(int64_t count, int width) {
    return {allocate<float>(count * padded(width)), padded(width)};
  }
  void release(void* memory);
  void start_cublas();

  template <class Values>
  void upload(void* to, const Values& values) {
    attempt("a copy to the GPU",
            [&] { gpu_->upload(to, values.data(), values.size() * sizeof values[0]); });
  }
  // Null if there are no values.
  template <class Values>
  auto* copy_of(const Values& values) {
    auto* to = values.empty() ? nullptr : allocate<typename Values::value_type>(values.size());
    if (to) upload(to, values);
    return to;
  }

  void run(const std::string& operation, const Call& call);
  // With CUDA_LAUNCH_BLOCKING=1, `run` waits, so that a fault is blamed on the right operation.
  bool can_capture() const { return !blocking_; }
  int capture(const std::function<void()>& queue);
  void replay(int graph);
  void wait(const char* what);

  int64_t multiply_adds = 0;  // In the products that `run` has queued.

 private:
  template <class Action>
  auto attempt(std::string_view what, const Action& action) const -> decltype(action()) try {
    return action();
  } catch (const DeviceError&) {
    throw;
  } catch (const std::runtime_error& error) {
    fail<DeviceError>(what, " failed on cuda:", device_, ": ", error.what());
  }

  void* allocate_bytes(size_t bytes);
  void* allocate_host_bytes(size_t bytes);

  const int device_, process_;
  const bool blocking_;
  size_t budget_ = SIZE_MAX;
  std::unique_ptr<Gpu> gpu_;
};

}  // namespace fastnmt::cuda
