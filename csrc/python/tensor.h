// float32 NumPy arrays and PyTorch tensors, read without linking against PyTorch.
#pragma once

#include "csrc/python/bindings.h"
#include "kernels/cpu/kernels.h"

namespace fastnmt::python {

struct Dims {
  static constexpr int kMost = 4;
  int rank = 0;
  int64_t sizes[kMost] = {};

  Dims() = default;
  Dims(std::initializer_list<int64_t> list) {
    for (const int64_t size : list) append(size);
  }
  void append(int64_t size) { sizes[rank++] = size; }
  int64_t operator[](int axis) const { return sizes[axis]; }
  bool operator==(const Dims&) const = default;
  py::tuple tuple() const;
  std::string text() const { return py::str(tuple()); }
};

// Its last axis is contiguous: it is a copy if the original's is not.
class Tensor {
 public:
  Tensor() = default;
  // Throws a LayerError that gives `name`.
  Tensor(const char* name, py::handle object);
  Tensor(const char* name, py::handle object, const Dims& expected);
  static Tensor optional(const char* name, py::handle object, const Dims& expected) {
    return object.is_none() ? Tensor() : Tensor(name, object, expected);
  }

  void expect(const Dims& expected) const;
  // Uninitialised and contiguous, from the same library.
  Tensor new_empty(const Dims& dims) const;
  // Swaps a PyTorch tensor's first two axes, in place.
  Tensor swapped() const { return {name_, owner_.attr("transpose_")(0, 1)}; }
  // Whether it is all contiguous.
  bool dense() const;

  bool is_numpy() const { return numpy_; }
  py::object object() const { return owner_ ? owner_ : py::none(); }
  // Its last two axes; a vector is one row.
  cpu::Rows rows() const { return {data, shape.rank > 1 ? strides[shape.rank - 2] : 0}; }
  // The size of an axis, refusing more than the kernels count.
  int size(int axis) const;

  float* data = nullptr;
  Dims shape, strides;

 private:
  bool read(py::handle object, bool fresh = false);

  const char* name_ = "";
  py::object owner_;
  bool numpy_ = false;
};

// From any sequence of integers, of one axis.
std::vector<int64_t> read_integers(const char* name, py::handle object);

}  // namespace fastnmt::python
