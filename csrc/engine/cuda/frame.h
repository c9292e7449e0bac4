// The values of one model's op lists on a GPU. Each has its memory from the start.
#pragma once

#include "csrc/engine/cuda/group.h"
#include "csrc/engine/cuda/weights.h"

namespace fastnmt::cuda {

// What a step's kernels read, on the device. So one graph serves every step with as many rows.
struct StepInputs {
  int rows;
  const int32_t *tokens, *parents, *slots, *firsts, *lengths;  // For each row.
  const int32_t* wants_attention;
};

class Frame {
 public:
  Frame(Stream& stream, const Program& program, const Weights& weights, const Capacity& capacity);

  // These queue the work.
  void encode(std::span<const Source> sources);
  void step(const StepInputs& inputs);

  TokenPool& pool() { return pool_; }
  // Without the bias, which `select` adds as it reads them.
  Select::Output output() const;
  // On the host.
  const float* attention(int row) const { return report_.data + row * report_.stride; }

 private:
  // frame.cpp
  void plan(const Node& node, int64_t rows);
  void plan_states();
  int width(int value) const { return program_.shapes[value].width; }
  int rows_in_encode(int value, int tokens, int sentences) const;
  void copy(const std::string& name, Rows from, Rows to, int rows, int width);

  // operations.cpp
  void run(const Node& node, int rows);
  void product(const Node& node, Product call);
  void cell(const Node& node, int rows, Rows gates, Rows state, Rows out);
  void convolve(const Node& node, int rows);
  void recur(const Node& node);
  void grconv(const Node& node);
  void self_attention(const Node& node);
  void weigh(const Node& node, Weigh::Kind kind);
  Reading read(int value) const;

  Stream& stream_;
  const Program& program_;
  const Weights& weights_;
  const Capacity capacity_;
  TokenPool pool_;
  Group group_;
  StepInputs inputs_{};

  // By value: where it is, its operation's scratch, and where a step finds it if it is kept.
  std::vector<Rows> values_, scratch_, memory_;
  // For each state whose next value is only a view, a copy that lasts until the next step.
  std::vector<Rows> carried_;
  Gather gather_{};
  Rows zeros_, report_;
  int64_t narrowed_bytes_ = 0, sum_count_ = 0;
  void* narrowed_;
  float* sums_;
};

}  // namespace fastnmt::cuda
