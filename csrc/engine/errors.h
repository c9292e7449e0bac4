#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>

namespace fastnmt {

// A request that cannot be served. The engine stays usable.
struct InputError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// A model that cannot be loaded or run.
struct ModelError : InputError {
  using InputError::InputError;
};

// A GPU is missing, full or has failed.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Error = ModelError, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());  // A host's own would group the digits of ids.
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace fastnmt
