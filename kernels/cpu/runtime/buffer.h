// Aligned, uninitialised memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>

#include "kernels/cpu/kernels.h"

namespace fastnmt::cpu {

constexpr int64_t round_up(int64_t x, int64_t step) { return (x + step - 1) / step * step; }

// An odd number of cache lines, so that a column of rows spreads over all of a cache's sets.
template <class T>
constexpr int64_t padded_stride(int64_t width) {
  constexpr int64_t kLine = 64 / sizeof(T);
  return (round_up(width, kLine) / kLine | 1) * kLine;
}

enum class Pages { kOrdinary, kHuge };

// Aligned to a cache line; release it with std::free. Throws std::bad_alloc.
void* allocate(size_t bytes, Pages pages);

// For large memory that is about to be filled: a fault for every small page costs more than
// filling.
void prefer_huge_pages(void* data, size_t bytes);

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size, Pages pages = Pages::kOrdinary)
      : data_(static_cast<T*>(allocate(size * sizeof(T), pages))), size_(size) {}

  T* data() const { return data_.get(); }

  // Room for `size` elements. Growing loses the contents.
  T* reserve(size_t size, Pages pages = Pages::kOrdinary) {
    if (size > size_ || !data_) {
      const size_t grown = std::max(size, size_ + size_ / 2);
      *this = {};
      *this = Buffer(grown, pages);
    }
    return data();
  }

  View<T> rows(int64_t count, int64_t width) {
    const int64_t stride = padded_stride<T>(width);
    return {reserve(count * stride), stride};
  }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
  size_t size_ = 0;
};

}  // namespace fastnmt::cpu
