#include "csrc/engine/network.h"

#include <cstring>
#include <utility>

#include "csrc/engine/errors.h"
#include "csrc/engine/network_layers.h"
#include "kernels/cpu/runtime/dispatch.h"
#include "kernels/cpu/runtime/machine.h"

namespace fastnmt {
namespace {

using cpu::padded_stride;

constexpr int kCacheLine = 64;
constexpr int kMostStateSize = 1 << 24;
// Few streams still take this many rows at once, from several frames, so that the products outside
// the recurrence do not wait for their weights.
constexpr int kLeastChunkRows = 32;

int chunk_rows(int streams) { return std::clamp(streams, kLeastChunkRows, cpu::kBlockRows); }

// Where the parts of the scratch start, in bytes from its first whole cache line.
struct Layout {
  int64_t stride, byte_stride, values[2], bytes, scales, own, end = 0;

  Layout(int64_t rows, int operand, int value_width, int scratch_width)
      : stride(padded_stride<float>(value_width)), byte_stride(padded_stride<uint8_t>(operand)) {
    for (int64_t& value : values) value = take(rows * stride * sizeof(float));
    bytes = take(2 * rows * byte_stride);
    scales = take(2 * rows * sizeof(float));
    own = take(rows * scratch_width * sizeof(float));
  }

  int64_t take(int64_t size) { return std::exchange(end, end + cpu::round_up(size, kCacheLine)); }
};

}  // namespace

Network::Network(ModelFile& file, const std::string& isa) {
  const cpu::Kernels& kernels = cpu::choose_kernels(isa);
  isa_ = kernels.name;
  layers_ = read_network(file, kernels);
  inputs_ = layers_.front()->inputs;
  outputs_ = layers_.back()->outputs;
  for (const auto& layer : layers_) {
    state_size_ += layer->state_size;
    if (state_size_ > kMostStateSize) fail("its state has more than ", kMostStateSize, " numbers");
    widest_operand_ = std::max({widest_operand_, layer->inputs, layer->state_size});
    if (layer != layers_.back()) widest_value_ = std::max(widest_value_, layer->outputs);
    widest_scratch_ = std::max(widest_scratch_, layer->scratch_width);
    multiply_adds_ += layer->multiply_adds;
  }
}

Network::Network(Network&&) noexcept = default;
Network::~Network() = default;

size_t Network::scratch_bytes(int streams) const {
  return kCacheLine +
         Layout(chunk_rows(streams), widest_operand_, widest_value_, widest_scratch_).end;
}

size_t Network::state_bytes(int streams) const {
  return sizeof(float) * streams * state_size_ + scratch_bytes(streams);
}

void Network::reset(void* state, int streams) const { std::memset(state, 0, state_bytes(streams)); }

void Network::reset_stream(void* state, int stream) const {
  std::fill_n(static_cast<float*>(state) + int64_t{stream} * state_size_, state_size_, 0.0f);
}

void Network::run(void* state, int streams, const float* x, int frames, float* y) const {
  float* states = static_cast<float*>(state);
  run(states, states + int64_t{streams} * state_size_, streams, x, frames, y);
}

void Network::run(float* states, void* scratch, int streams, const float* x, int frames,
                  float* y) const {
  const cpu::FlushDenormals flush;
  // The first byte counts frames, so that one frame a call also sweeps the weights to and fro.
  uint8_t* const turn = static_cast<uint8_t*>(scratch);
  uint8_t* const base = turn + kCacheLine - reinterpret_cast<uintptr_t>(turn) % kCacheLine;
  const auto floats = [&](int64_t offset) { return reinterpret_cast<float*>(base + offset); };
  const int room = chunk_rows(streams);
  const Layout layout(std::min<int64_t>(room, int64_t{frames} * streams), widest_operand_,
                      widest_value_, widest_scratch_);

  // A chunk's rows are consecutive in x and y: whole frames, or some streams of one frame.
  Chunk chunk{.bytes = {base + layout.bytes, layout.byte_stride},
              .scales = floats(layout.scales),
              .scratch = floats(layout.own)};
  for (int frame = 0; frame < frames; frame += chunk.frames) {
    chunk.frames = frames == 1 ? 1 : std::clamp(room / streams, 1, frames - frame);
    for (int stream = 0; stream < streams; stream += chunk.streams) {
      const int64_t row = int64_t{frame} * streams + stream;
      chunk.streams = std::min(room, streams - stream);
      chunk.backwards = *turn % 2;
      *turn += chunk.frames;
      chunk.x = {x + row * inputs_, inputs_};
      chunk.state = {states + int64_t{stream} * state_size_, state_size_};
      for (size_t i = 0; i < layers_.size(); ++i) {
        chunk.out = i + 1 < layers_.size() ? cpu::Rows{floats(layout.values[i % 2]), layout.stride}
                                           : cpu::Rows{y + row * outputs_, outputs_};
        layers_[i]->run(chunk);
        chunk.x = chunk.out;
        chunk.state.data += layers_[i]->state_size;
      }
    }
  }
}

}  // namespace fastnmt
