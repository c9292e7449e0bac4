// Runs models on a GPU, for one search at a time. A step is one graph and one wait.
#pragma once

#include "csrc/engine/cuda/frame.h"

namespace fastnmt::cuda {

class CudaBackend final : public Backend {
 public:
  struct Member {
    const Program* program;
    const Weights* weights;
  };

  // Takes all the memory for steps of `rows`, and captures the graphs. Throws OutOfMemory if that
  // is more than `share` of what is free.
  CudaBackend(std::span<const Member> members, const Address& address, int rows, double share);

  Stream& stream() { return stream_; }

  Capacity capacity() const override { return capacity_; }
  void encode(int member, std::span<const Source> sources) override;
  void release(int slot) override;
  const Selection& advance(const Step& step) override;
  std::span<const float> attention(int member, int slot, int row) const override;

 private:
  struct Packet;
  struct Graph {
    int rows, number;
    int64_t multiply_adds;
  };

  void queue_step(int rows);
  void write_inputs(const Step& step, int rows);
  void read_selection(const Choice& choice);

  Stream stream_;
  const Capacity capacity_;
  std::vector<std::unique_ptr<Frame>> frames_;
  std::vector<Graph> graphs_;  // By their rows.
  std::byte *packet_on_host_, *packet_on_device_;
  int32_t* bans_on_device_;
  std::vector<int32_t> bans_;
  Select select_{};
  Selection selection_;
};

}  // namespace fastnmt::cuda
