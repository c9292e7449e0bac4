// `fastnmt._native.Weight`: a copy of a layer's weight, in fp32 or int8, and of its bias.
#pragma once

#include "csrc/python/bindings.h"

namespace fastnmt::python {

struct Weight {
  using Floats = py::array_t<float, py::array::c_style>;

  Weight(const py::array& weight, const Floats& bias, const std::optional<Floats>& scales);
  void expect(int rows, int columns) const;

  cpu::Matrix matrix;
  std::vector<float> bias;
};

}  // namespace fastnmt::python
