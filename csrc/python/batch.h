// A recurrent layer's input in any form that PyTorch's layers and cells take, checked.
#pragma once

#include "csrc/python/tensor.h"
#include "kernels/cpu/runtime/schedule.h"

namespace fastnmt::python {

// The axes of an input that is not packed. Without a batch, that axis is left out.
enum class Form { kTimeFirst, kBatchFirst, kCell };

class Batch {
 public:
  Batch(py::handle input, int width, Form form, py::handle lengths, py::handle batch_sizes,
        py::handle resets);

  // The shape of a tensor with `width` numbers for each token, and its rows.
  Dims tokens(int64_t width) const;
  cpu::Sequence<float> sequence(const Tensor& tensor) const {
    return sequence(tensor.data, tensor.strides.sizes);
  }
  // The shape of `count` states, and the rows of one of them.
  Dims states(int count, int64_t width) const;
  cpu::Rows state(const Tensor& tensor, int index) const;

  const Tensor x;
  cpu::Schedule schedule{0, 0};
  cpu::Sequence<const uint8_t> resets;

 private:
  template <class T, class Stride>
  cpu::Sequence<T> sequence(T* data, const Stride* strides) const {
    return {data, time_axis_ < 0 ? 0 : strides[time_axis_],
            batch_axis_ < 0 ? 0 : strides[batch_axis_]};
  }
  void read_resets(py::handle flags);

  int time_axis_ = -1, batch_axis_ = -1;
  py::object resets_;
};

}  // namespace fastnmt::python
