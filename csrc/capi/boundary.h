// What every entry point does on the way in and out: arguments, options and errors.
#pragma once

#include <cfenv>
#include <cstring>
#include <functional>
#include <memory>

#include "csrc/engine/errors.h"
#include "csrc/engine/model_file.h"
#include "csrc/include/fastnmt.h"

namespace fastnmt::capi {

struct Cancelled {};

// Neither allocates nor locks.
fastnmt_status report(fastnmt_error* error, fastnmt_status status, const char* format, ...) noexcept
    __attribute__((format(printf, 3, 4)));

// Only within a catch block.
fastnmt_status report_exception(fastnmt_error* error) noexcept;

// Sets the host's ways aside for a call. Its rounding mode would change results and its traps would
// kill the process, as would pthread_cancel unwinding into `catch (...)`.
class Guest {
 public:
  Guest();
  ~Guest();
  Guest(const Guest&) = delete;

  // Runs a callback in the host's floating-point environment.
  template <class Call>
  auto call_host(const Call& call) {
    std::fesetenv(&host_);
    const auto result = call();
    enter();
    return result;
  }

 private:
  void enter();

  std::fenv_t host_;
  int cancel_state_;
};

template <class Body>
fastnmt_status guarded(fastnmt_error* error, const Body& body) {
  Guest guest;
  try {
    body(guest);
    return FASTNMT_OK;
  } catch (...) {
    return report_exception(error);
  }
}

template <class T>
T* require(T* pointer, const char* name) {
  if (!pointer) fail<InputError>(name, " is NULL");
  return pointer;
}

// Stores the handle that make(guest) returns as a unique_ptr, or NULL.
template <class Handle, class Make>
fastnmt_status create(Handle** handle, fastnmt_error* error, const Make& make) {
  return guarded(error, [&](Guest& guest) {
    *require(handle, "the pointer for the new handle") = nullptr;
    *handle = make(guest).release();
  });
}

// A program built with another version's header has shorter or longer options than ours.
template <class Options>
void initialize(Options* options, size_t size, Options defaults) {
  if (!options) return;
  defaults.size = size;
  std::memset(options, 0, size);
  std::memcpy(options, &defaults, std::min(size, sizeof defaults));
}

// Throws unless `size` could be that of initialised options, and the bytes that are new to us are
// 0.
void check_size(const void* options, size_t size, size_t first_released, size_t known,
                const char* type);

template <class Options>
Options adopt(const Options* given, Options defaults, size_t first_released, const char* type) {
  if (!given) return defaults;
  check_size(given, given->size, first_released, sizeof defaults, type);
  std::memcpy(&defaults, given, std::min(given->size, sizeof defaults));
  return defaults;
}

fastnmt_load_options load_options(const fastnmt_load_options* given);

// Calls use(file). A ModelError from either gets the file's name.
using UseFile = std::function<void(ModelFile&)>;
void open_path(const char* path, const UseFile& use);
void open_memory(const void* bytes, size_t size, const UseFile& use);

// `open` calls one of those two.
template <class Handle, class Open>
fastnmt_status load(const fastnmt_load_options* given, Handle** handle, fastnmt_error* error,
                    const Open& open) {
  return create(handle, error, [&](Guest&) {
    const fastnmt_load_options options = load_options(given);
    std::unique_ptr<Handle> loaded;
    open([&](ModelFile& file) { loaded = std::make_unique<Handle>(file, options); });
    return loaded;
  });
}

}  // namespace fastnmt::capi
