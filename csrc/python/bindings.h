#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "csrc/engine/precision.h"

namespace fastnmt::python {

namespace py = pybind11;

// A layer's argument has the wrong shape, type or device.
struct LayerError : InputError {
  using InputError::InputError;
};

void bind_engine(py::module_& module);
void bind_hosted(py::module_& module);
void bind_kernels(py::module_& module);
void bind_layers(py::module_& module);
void bind_network(py::module_& module);

}  // namespace fastnmt::python
