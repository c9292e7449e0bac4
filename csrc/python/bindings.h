#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "csrc/engine/errors.h"
#include "kernels/cpu/runtime/matrix.h"

namespace fastnmt::python {

namespace py = pybind11;

// A layer's argument has the wrong shape, type or device.
struct LayerError : InputError {
  using InputError::InputError;
};

inline cpu::Precision parse_precision(const std::string& name) {
  if (name == "fp32") return cpu::Precision::kFp32;
  if (name == "int8") return cpu::Precision::kInt8;
  fail<InputError>("precision is '", name, "'; on the CPU it must be fp32 or int8");
}

void bind_engine(py::module_& module);
void bind_kernels(py::module_& module);
void bind_layers(py::module_& module);
void bind_network(py::module_& module);

}  // namespace fastnmt::python
