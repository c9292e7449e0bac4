#include "csrc/capi/boundary.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <filesystem>

namespace fastnmt::capi {
namespace {

constexpr size_t kLargestOptions = 4096;
// Half of a message, so that the cause fits after it.
constexpr size_t kLongestName = sizeof(fastnmt_error::message) / 2;

constexpr fastnmt_load_options kLoadDefaults{.size = sizeof(fastnmt_load_options)};
constexpr size_t kFirstLoadOptions = offsetof(fastnmt_load_options, threads) + sizeof(int64_t);

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

template <class Source>
void open_named(std::string name, const Source& source, const UseFile& use) try {
  ModelFile file(source);
  use(file);
} catch (const ModelError& error) {
  // Opening a file allocates, and the C library reports that failure as it does the file's own.
  if (std::strcmp(error.what(), std::strerror(ENOMEM)) == 0) throw std::bad_alloc();
  if (name.size() > kLongestName) {
    name = "..." +
           std::string(std::find_if_not(name.end() - kLongestName, name.end(), continues_character),
                       name.end());
  }
  fail("cannot load ", name, ": ", error.what());
}

#ifdef __APPLE__
// The pool's threads sleep in our code, so dlclose must leave it. ELF has `-z nodelete` for this.
[[maybe_unused]] void* const pinned = [] {
  Dl_info self;
  if (!dladdr(reinterpret_cast<void*>(&fastnmt_version), &self)) return static_cast<void*>(nullptr);
  return dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}();
#endif

}  // namespace

fastnmt_status report(fastnmt_error* error, fastnmt_status status, const char* format,
                      ...) noexcept {
  if (!error) return status;
  va_list arguments;
  va_start(arguments, format);
  size_t end = std::vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  if (end >= sizeof error->message) {  // Cut between characters, and show the cut.
    end = sizeof error->message - sizeof "...";
    while (end && continues_character(error->message[end])) --end;
    std::strcpy(error->message + end, "...");
  }
  return status;
}

fastnmt_status report_exception(fastnmt_error* error) noexcept try {
  throw;
} catch (const Cancelled&) {
  return report(error, FASTNMT_CANCELLED, "the call was cancelled");
} catch (const ModelError& cause) {
  return report(error, FASTNMT_BAD_MODEL, "%s", cause.what());
} catch (const std::invalid_argument& cause) {
  return report(error, FASTNMT_BAD_INPUT, "%s", cause.what());
} catch (const std::bad_alloc&) {
  return report(error, FASTNMT_OUT_OF_MEMORY, "out of memory");
} catch (const std::length_error&) {
  return report(error, FASTNMT_OUT_OF_MEMORY, "out of memory: a count is impossibly large");
} catch (const std::exception& cause) {
  return report(error, FASTNMT_FAILED, "%s", cause.what());
} catch (...) {
  return report(error, FASTNMT_FAILED, "the callback threw an exception");
}

Guest::Guest() {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  enter();
}

Guest::~Guest() {
  std::fesetenv(&host_);
  pthread_setcancelstate(cancel_state_, &cancel_state_);
}

void Guest::enter() {
  std::fegetenv(&host_);
  std::fesetenv(FE_DFL_ENV);
}

void check_size(const void* options, size_t size, size_t first_released, size_t known,
                const char* type) {
  if (size < first_released || size > kLargestOptions)
    fail<InputError>("the options' size is ", size, "; call ", type, "_init first");
  const char* bytes = static_cast<const char*>(options);
  if (size > known && std::any_of(bytes + known, bytes + size, [](char byte) { return byte; }))
    fail<InputError>("an option is set that libfastnmt " FASTNMT_VERSION " lacks; upgrade it");
}

fastnmt_load_options load_options(const fastnmt_load_options* given) {
  return adopt(given, kLoadDefaults, kFirstLoadOptions, "fastnmt_load_options");
}

void open_path(const char* path, const UseFile& use) {
  std::filesystem::path file = require(path, "path");
  if (std::error_code ignored; std::filesystem::is_directory(file, ignored))
    file /= "model.safetensors";
  open_named(file.string(), file.string(), use);
}

void open_memory(const void* bytes, size_t size, const UseFile& use) {
  const std::span source(static_cast<const std::byte*>(require(bytes, "bytes")), size);
  open_named("the bytes in memory", source, use);
}

}  // namespace fastnmt::capi

const char* fastnmt_version() { return FASTNMT_VERSION; }

void fastnmt_load_options_init(fastnmt_load_options* options, size_t size) {
  fastnmt::capi::initialize(options, size, fastnmt::capi::kLoadDefaults);
}
