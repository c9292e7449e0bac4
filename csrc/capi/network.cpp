// Streaming. Only loading may throw: an exception allocates.
#include "csrc/engine/network.h"

#include <optional>

#include "csrc/capi/boundary.h"

using namespace fastnmt;
using namespace fastnmt::capi;

struct fastnmt_network {
  fastnmt_network(ModelFile& file, const fastnmt_load_options& options)
      : layers(file, options.isa ? options.isa : ""),
        info{.precision = file.stored_precision() == Precision::kInt8 ? "int8" : "fp32",
             .isa = layers.isa(),
             .inputs = size_t(layers.inputs()),
             .outputs = size_t(layers.outputs()),
             .state_size = size_t(layers.state_size())} {
    if (options.precision && std::strcmp(options.precision, info.precision) != 0) {
      fail<InputError>("precision is '", options.precision, "', but the network was saved in ",
                       info.precision, "; choose it in save_layers");
    }
  }

  const Network layers;
  const fastnmt_network_info info;
};

namespace {

constexpr fastnmt_status kBad = FASTNMT_BAD_INPUT;
constexpr size_t kMostRows = INT32_MAX;

// Starts a state, so that memory which was never reset, or not for this network, is refused.
struct Label {
  static constexpr uint32_t kMark = 0x746D6E66;

  uint32_t mark;
  int32_t streams;
  uint64_t state_size, bytes;

  bool operator==(const Label&) const = default;
};
// A cache line, so that what follows is aligned as the caller's memory is.
constexpr size_t kLabelBytes = 64;

Label label_for(const fastnmt_network& network, int streams) {
  return {Label::kMark, streams, network.info.state_size,
          kLabelBytes + network.layers.state_bytes(streams)};
}

void* past_label(void* state) { return static_cast<std::byte*>(state) + kLabelBytes; }

// What is wrong with it, if anything.
const char* flaw(const void* floats) {
  if (!floats) return "is NULL";
  return reinterpret_cast<uintptr_t>(floats) % alignof(float) ? "is not aligned as a float is"
                                                              : nullptr;
}

fastnmt_status check_pointers(const fastnmt_network* network, const void* state,
                              fastnmt_error* error) {
  if (!network) return report(error, kBad, "network is NULL");
  return flaw(state) ? report(error, kBad, "state %s", flaw(state)) : FASTNMT_OK;
}

std::optional<Label> read_label(const fastnmt_network* network, const void* state,
                                fastnmt_error* error) {
  if (check_pointers(network, state, error)) return {};
  Label label;
  std::memcpy(&label, state, sizeof label);
  if (label.streams > 0 && label == label_for(*network, label.streams)) return label;
  report(error, kBad, "the state is not this network's; call fastnmt_network_reset first");
  return {};
}

bool has_stream(const fastnmt_network* network, const void* state, size_t stream,
                fastnmt_error* error) {
  const std::optional<Label> label = read_label(network, state, error);
  if (label && stream >= size_t(label->streams))
    report(error, kBad, "stream is %zu; the state has %d", stream, label->streams);
  return label && stream < size_t(label->streams);
}

struct Extent {
  const void* data;
  size_t bytes;

  bool overlaps(Extent other) const {
    const uintptr_t distance = uintptr_t(other.data) - uintptr_t(data);
    return distance < bytes || -distance < other.bytes;
  }
};

}  // namespace

fastnmt_status fastnmt_network_load(const char* path, const fastnmt_load_options* options,
                                    fastnmt_network** network, fastnmt_error* error) {
  return load(options, network, error, [&](const UseFile& use) { open_path(path, use); });
}

fastnmt_status fastnmt_network_load_memory(const void* bytes, size_t size,
                                           const fastnmt_load_options* options,
                                           fastnmt_network** network, fastnmt_error* error) {
  return load(options, network, error, [&](const UseFile& use) { open_memory(bytes, size, use); });
}

void fastnmt_network_free(fastnmt_network* network) { delete network; }

const fastnmt_network_info* fastnmt_network_get_info(const fastnmt_network* network) {
  return network ? &network->info : nullptr;
}

size_t fastnmt_network_state_bytes(const fastnmt_network* network, size_t streams) {
  return network && streams && streams <= kMostRows ? label_for(*network, int(streams)).bytes : 0;
}

fastnmt_status fastnmt_network_reset(const fastnmt_network* network, void* state, size_t bytes,
                                     size_t streams, fastnmt_error* error) {
  if (const fastnmt_status status = check_pointers(network, state, error)) return status;
  const size_t needed = fastnmt_network_state_bytes(network, streams);
  if (!needed)
    return report(error, kBad, "streams is %zu; it must be from 1 to %zu", streams, kMostRows);
  if (bytes < needed)
    return report(error, kBad, "the state has %zu bytes; %zu streams need %zu", bytes, streams,
                  needed);
  const Label label = label_for(*network, int(streams));
  std::memcpy(std::memset(state, 0, kLabelBytes), &label, sizeof label);
  network->layers.reset(past_label(state), label.streams);
  return FASTNMT_OK;
}

fastnmt_status fastnmt_network_reset_stream(const fastnmt_network* network, void* state,
                                            size_t stream, fastnmt_error* error) {
  if (!has_stream(network, state, stream, error)) return kBad;
  network->layers.reset_stream(past_label(state), int(stream));
  return FASTNMT_OK;
}

float* fastnmt_network_stream_state(const fastnmt_network* network, void* state, size_t stream) {
  if (!has_stream(network, state, stream, nullptr)) return nullptr;
  return static_cast<float*>(past_label(state)) + stream * network->info.state_size;
}

fastnmt_status fastnmt_network_run(const fastnmt_network* network, void* state, const float* x,
                                   size_t frames, float* y, fastnmt_error* error) {
  const std::optional<Label> label = read_label(network, state, error);
  if (!label) return kBad;
  if (!frames) return FASTNMT_OK;
  if (flaw(x)) return report(error, kBad, "x %s", flaw(x));
  if (flaw(y)) return report(error, kBad, "y %s", flaw(y));
  const size_t rows = frames * label->streams;
  if (frames > kMostRows || rows > kMostRows)
    return report(error, kBad, "frames is %zu; the limit is %zu", frames,
                  kMostRows / label->streams);
  const Extent in{x, rows * network->info.inputs * sizeof(float)};
  const Extent out{y, rows * network->info.outputs * sizeof(float)}, kept{state, label->bytes};
  if (in.overlaps(out)) return report(error, kBad, "x overlaps y");
  if (in.overlaps(kept) || out.overlaps(kept))
    return report(error, kBad, "x or y overlaps the state");
  network->layers.run(past_label(state), label->streams, x, int(frames), y);
  return FASTNMT_OK;
}
