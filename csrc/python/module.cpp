// fastnmt._native. Its Python signatures are in fastnmt/_native.pyi.
#include "csrc/python/bindings.h"

namespace fastnmt::python {
namespace {

// Messages quote model files, which may hold any bytes.
void raise(const char* type, const std::exception& error) {
  py::set_error(py::module_::import("fastnmt.errors").attr(type),
                py::bytes(error.what()).attr("decode")("utf-8", "replace"));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const ModelError& error) {
      raise("ModelError", error);
    } catch (const DeviceError& error) {
      raise("DeviceError", error);
    } catch (const LayerError& error) {
      raise("LayerError", error);
    } catch (const std::invalid_argument& error) {
      raise("InputError", error);
    }
  });
  bind_engine(module);
  bind_kernels(module);
  bind_layers(module);
  bind_hosted(module);
  bind_network(module);
}

}  // namespace fastnmt::python
