// The C library is for the CPU. With this defined here, the linker leaves the CUDA back end out.
#include "csrc/engine/device.h"
#include "csrc/engine/errors.h"

namespace fastnmt {

std::shared_ptr<const LoadedModel> load_on_cuda(ModelFile&, const EngineOptions&) {
  fail<DeviceError>("libfastnmt runs only on the CPU");
}

}  // namespace fastnmt
