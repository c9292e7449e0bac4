#include "csrc/python/tensor.h"

#include "kernels/cpu/runtime/buffer.h"

namespace fastnmt::python {
namespace {

// The part of DLPack's binary interface (version 1) that lends a tensor's description.
struct Described {
  void* data;
  int32_t device_type, device_index, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct Exchange {
  uint32_t major_version, minor_version;
  void* unused[4];
  int (*describe)(void* object, Described*);
};

constexpr int kCpuDevice = 1, kFloatCode = 2;

// Interned once, and never freed.
py::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

const Exchange* exchange_of(py::handle object) {
  static const py::handle kName = interned("__dlpack_c_exchange_api__");
  const py::object capsule = py::getattr(py::type::handle_of(object), kName, py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* exchange =
      static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return exchange->major_version == 1 && exchange->describe ? exchange : nullptr;
}

std::string attribute(py::handle object, const char* name) { return py::str(object.attr(name)); }

}  // namespace

py::tuple Dims::tuple() const {
  py::tuple result(rank);
  for (int axis = 0; axis < rank; ++axis) result[axis] = py::int_(sizes[axis]);
  return result;
}

Tensor::Tensor(const char* name, py::handle object) : name_(name) {
  if (read(object)) return;
  const py::object copy = numpy_ ? object.attr("copy")("C")
                                 : object.attr("new_empty")(shape.tuple()).attr("copy_")(object);
  if (!read(copy)) fail<LayerError>(name, " has no memory to read");
}

Tensor::Tensor(const char* name, py::handle object, const Dims& expected) : Tensor(name, object) {
  expect(expected);
}

void Tensor::expect(const Dims& expected) const {
  if (shape != expected)
    fail<LayerError>(name_, " has the shape ", shape.text(), "; expected ", expected.text());
}

// Returns whether the kernels can use it as it is.
bool Tensor::read(py::handle object, bool fresh) {
  const auto refuse_type = [&] {
    fail<LayerError>(name_, " is ", attribute(object, "dtype"), "; expected float32");
  };
  const auto describe = [&](int rank, const auto* sizes, const auto* steps, int unit) {
    if (rank < 1 || rank > Dims::kMost) fail<LayerError>(name_, " cannot have ", rank, " axes");
    shape = strides = {};
    bool usable = reinterpret_cast<uintptr_t>(data) % sizeof(float) == 0, empty = false;
    for (int axis = 0; axis < rank; ++axis) {
      shape.append(sizes[axis]);
      strides.append(steps[axis] / unit);
      usable &= steps[axis] % unit == 0;
      empty |= sizes[axis] == 0;
    }
    return empty || (data && usable && (shape[rank - 1] == 1 || strides[rank - 1] == 1));
  };
  owner_ = py::reinterpret_borrow<py::object>(object);
  if ((numpy_ = py::isinstance<py::array>(object))) {
    if (!py::isinstance<py::array_t<float>>(object)) refuse_type();
    const auto array = py::reinterpret_borrow<py::array>(object);
    data = static_cast<float*>(const_cast<void*>(array.data()));
    return describe(int(array.ndim()), array.shape(), array.strides(), sizeof(float));
  }

  const Exchange* exchange = exchange_of(object);
  if (!exchange) {
    fail<LayerError>(name_, " is a ", attribute(py::type::handle_of(object), "__name__"),
                     "; expected a tensor or a NumPy array");
  }
  Described tensor;
  if (exchange->describe(object.ptr(), &tensor) != 0 || tensor.device_type != kCpuDevice) {
    PyErr_Clear();
    fail<LayerError>(name_, " is a ", attribute(object, "layout"), " tensor on ",
                     attribute(object, "device"), "; expected a strided one on the CPU");
  }
  if (tensor.type_code != kFloatCode || tensor.bits != 32 || tensor.lanes != 1) refuse_type();
  data = reinterpret_cast<float*>(static_cast<char*>(tensor.data) + tensor.byte_offset);
  // A view can stand for the negative of its memory, which DLPack does not say.
  static const py::handle kIsNegative = interned("is_neg");
  return describe(tensor.rank, tensor.shape, tensor.strides, 1) &&
         (fresh || !object.attr(kIsNegative)().is(py::handle(Py_True)));
}

Tensor Tensor::new_empty(const Dims& dims) const {
  static const py::handle kNewEmpty = interned("new_empty");
  Tensor result;
  if (numpy_) {
    result.read(py::array_t<float>(py::array::ShapeContainer(dims.sizes, dims.sizes + dims.rank)));
  } else {
    result.read(owner_.attr(kNewEmpty)(dims.tuple()), true);
  }
  // malloc reuses the pages of smaller blocks, but maps these afresh every time.
  constexpr size_t kAlwaysFresh = 32 << 20;
  const size_t bytes = dims[0] * result.strides[0] * sizeof(float);
  if (result.data && bytes >= kAlwaysFresh) cpu::prefer_huge_pages(result.data, bytes);
  return result;
}

bool Tensor::dense() const {
  int64_t size = 1;
  bool dense = true;
  for (int axis = shape.rank - 1; axis >= 0; size *= shape[axis--])
    dense &= shape[axis] == 1 || strides[axis] == size;
  return dense || size == 0;
}

int Tensor::size(int axis) const {
  // Leaves room to count an LSTM's saved values, and to round up.
  constexpr int64_t kMostWidth = 1 << 27, kMostRows = (int64_t{1} << 31) - 1024;
  const int64_t most = axis == shape.rank - 1 ? kMostWidth : kMostRows;
  if (shape[axis] > most)
    fail<LayerError>(name_, " has an axis of ", shape[axis], "; the limit is ", most);
  return int(shape[axis]);
}

std::vector<int64_t> read_integers(const char* name, py::handle object) {
  const py::array array = py::array::ensure(object);
  if (!array || array.ndim() != 1 ||
      (array.size() && array.dtype().kind() != 'i' && array.dtype().kind() != 'u'))
    fail<LayerError>(name, " must be integers along one axis, on the CPU");
  const py::array_t<int64_t, py::array::c_style | py::array::forcecast> integers(array);
  return {integers.data(), integers.data() + integers.size()};
}

}  // namespace fastnmt::python
