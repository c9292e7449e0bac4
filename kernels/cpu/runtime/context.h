// What a layer needs while it runs. Layers are immutable; each caller brings its own Context.
#pragma once

#include "kernels/cpu/runtime/buffer.h"
#include "kernels/cpu/runtime/team.h"

namespace fastnmt::cpu {

struct Quantized {
  Buffer<uint8_t> bytes;
  Buffer<float> scales;
  Buffer<float> words;  // bfloat16.
};

struct Context {
  Team* team = nullptr;
  int64_t multiply_adds = 0;  // Executed so far, without padding.

  // Scratch. Nothing in it outlives a call to a layer.
  Quantized quantized[2];
  Buffer<float> floats[5];
  Buffer<int32_t> indices[4];
  Buffer<Candidate> candidates;
  Buffer<Shortlist> shortlists;
};

}  // namespace fastnmt::cpu
