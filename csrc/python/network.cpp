// `fastnmt._native.Network`. A small network's step takes less time than pybind11's dispatch and
// its array constructors, so the call goes to CPython and NumPy directly.
#include "csrc/engine/network.h"

#include <cstring>

#include "csrc/python/bindings.h"
#include "kernels/cpu/runtime/packed.h"

namespace fastnmt::python {
namespace {

using namespace py::literals;
using py::detail::npy_api;

// Taking the GIL back from a busy thread takes milliseconds, so a call of up to about 100 µs keeps
// it. A frame costs kWorkOfAFrame multiply-adds even in the smallest network.
constexpr int64_t kMostWorkWithGil = 1 << 21, kWorkOfAFrame = 2000;

// NumPy is imported at the first call, because translating does without it.
PyObject* float32() {
  static PyObject* type = nullptr;
  if (!type) type = py::dtype::of<float>().release().ptr();
  return type;
}

template <class Array>
float* floats_of(const Array& array) {
  return reinterpret_cast<float*>(py::detail::array_proxy(array.ptr())->data);
}

std::string shape_of(py::handle array) { return py::str(array.attr("shape")); }

// Contiguous and aligned: a copy if the original is not.
py::array dense(const char* name, py::handle object) {
  if (!py::isinstance<py::array>(object))
    fail<LayerError>(name, " is a ", Py_TYPE(object.ptr())->tp_name, "; expected a NumPy array");
  const auto* array = py::detail::array_proxy(object.ptr());
  if (array->descr != float32() && !npy_api::get().PyArray_EquivTypes_(array->descr, float32()))
    fail<LayerError>(name, " is ", std::string(py::str(array->descr)), "; expected float32");
  constexpr int kDense = npy_api::NPY_ARRAY_C_CONTIGUOUS_ | npy_api::NPY_ARRAY_ALIGNED_;
  if ((array->flags & kDense) == kDense) return py::reinterpret_borrow<py::array>(object);
  PyObject* copy = npy_api::get().PyArray_FromAny_(object.ptr(), nullptr, 0, 0, kDense, nullptr);
  if (!copy) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(copy);
}

py::object empty(int rank, const Py_intptr_t* shape) {
  const npy_api& api = npy_api::get();
  PyObject* array =
      api.PyArray_NewFromDescr_(api.PyArray_Type_, Py_NewRef(float32()), rank,
                                const_cast<Py_intptr_t*>(shape), nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

void* scratch_of(size_t bytes) {
  thread_local std::vector<char> kept;
  if (kept.size() < bytes) kept.resize(bytes);
  return kept.data();
}

PyObject* step(const Network& network, py::handle input, py::handle given) {
  const py::array x = dense("x", input);
  const int rank = int(x.ndim());
  if ((rank != 1 && rank != 3) || x.shape()[rank - 1] != network.inputs()) {
    fail<LayerError>("x has the shape ", shape_of(x), "; expected (frames, streams, ",
                     network.inputs(), ")",
                     rank == 2 ? ": x[:, None] is one stream, and x[None] one frame"
                               : ", or one frame of that width alone");
  }
  const Py_intptr_t frames = rank == 3 ? x.shape()[0] : 1, streams = rank == 3 ? x.shape()[1] : 1;
  if (std::max(frames, streams) > INT32_MAX)
    fail<LayerError>("x has the shape ", shape_of(x), "; the limit of an axis is ", INT32_MAX);

  const Py_intptr_t state_shape[] = {streams, network.state_size()};
  const py::object state = empty(2, state_shape);
  const size_t state_bytes = sizeof(float) * streams * network.state_size();
  if (given.is_none()) {
    std::memset(floats_of(state), 0, state_bytes);
  } else {
    const py::array before = dense("state", given);
    if (before.ndim() != 2 || !std::equal(state_shape, state_shape + 2, before.shape())) {
      fail<LayerError>("state has the shape ", shape_of(before), "; expected ", shape_of(state));
    }
    std::memcpy(floats_of(state), floats_of(before), state_bytes);
  }
  const Py_intptr_t shape[] = {frames, streams, network.outputs()};
  const py::object y = empty(rank, shape + 3 - rank);
  if (frames && streams) {
    void* scratch = scratch_of(network.scratch_bytes(int(streams)));
    std::optional<py::gil_scoped_release> release;
    if (double(frames * streams) * double(network.multiply_adds() + kWorkOfAFrame) >
        kMostWorkWithGil)
      release.emplace();
    network.run(floats_of(state), scratch, int(streams), floats_of(x), int(frames), floats_of(y));
  }
  return PyTuple_Pack(2, y.ptr(), state.ptr());
}

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  static const char* const kNames[] = {"x", "state", nullptr};
  PyObject *x, *state = Py_None;
  if (!keywords && PyTuple_GET_SIZE(arguments) == 2) {
    x = PyTuple_GET_ITEM(arguments, 0), state = PyTuple_GET_ITEM(arguments, 1);
  } else if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O:Network",
                                          const_cast<char**>(kNames), &x, &state)) {
    return nullptr;
  }
  try {
    // With only one native base, there is no need to look ours up.
    auto* instance = reinterpret_cast<py::detail::instance*>(self);
    const auto held = instance->get_value_and_holder(
        instance->simple_layout ? nullptr : py::detail::get_type_info(typeid(Network)));
    if (!held.holder_constructed()) throw py::type_error("the network is not initialised");
    return step(*held.value_ptr<Network>(), x, state);
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception&) {
    py::detail::try_translate_exceptions();
  }
  return nullptr;
}

std::unique_ptr<Network> load(const py::bytes& bytes, const std::string& isa) {
  const std::string_view data = bytes;
  const py::gil_scoped_release release;
  ModelFile file(std::as_bytes(std::span(data)));
  return std::make_unique<Network>(file, isa);
}

}  // namespace

void bind_network(py::module_& module) {
  module.attr("MOST_INPUTS") = cpu::kMostInputs;
  module.attr("MOST_FP32_INPUTS") = cpu::kMostFp32Inputs;
  const py::custom_type_setup callable(
      [](PyHeapTypeObject* type) { type->ht_type.tp_call = call; });
  py::class_<Network>(module, "Network", callable)
      .def(py::init(&load), "data"_a, "isa"_a = "")
      .def_property_readonly("inputs", &Network::inputs)
      .def_property_readonly("outputs", &Network::outputs)
      .def_property_readonly("state_size", &Network::state_size)
      .def_property_readonly("isa", &Network::isa);
}

}  // namespace fastnmt::python
