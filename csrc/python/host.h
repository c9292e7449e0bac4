// `fastnmt._native.Host`: how the kernels run for a model that lives in PyTorch.
#pragma once

#include "csrc/python/layers.h"
#include "kernels/cpu/runtime/matmul.h"

namespace fastnmt::python {

// An elementwise pass takes about as long for each number as this many multiply-adds.
constexpr int64_t kPassCost = 16;

using Integers = py::array_t<int32_t, py::array::c_style>;

Tensor with_rank(const char* name, py::handle object, int rank);
// For a tensor that is written: a copy would lose the result.
Tensor in_place(const char* name, py::handle object, const Dims& expected);

struct Host {
  const cpu::Kernels& kernels;
  int threads;
  bool bf16;
  bool own_threads;  // The pool's, for a caller that holds PyTorch to one.

  struct Scratch {
    cpu::Context context;
    cpu::Matmul matmul;
  };

  // Calls body(context), or body(context, matmul).
  template <class Body>
  void run(const Tensor& x, int64_t work, const Body& body) const {
    const auto on_team = [&](cpu::Team& team, Scratch& scratch) {
      scratch.context.team = &team;
      if constexpr (std::is_invocable_v<Body, cpu::Context&>) {
        body(scratch.context);
      } else {
        body(scratch.context, scratch.matmul);
      }
    };
    compute<Scratch>(x, threads, work, 0, on_team, own_threads);
  }

  // Calls body(row, part) for each row, of `work` each.
  template <class Body>
  void for_rows(const Tensor& x, int rows, int64_t work, const Body& body) const {
    run(x, rows * work, [&](cpu::Context& context) {
      context.team->split(rows, 1, context.team->parts(rows, rows * work),
                          [&](cpu::Range own, int part) {
                            for (int row = own.begin; row < own.end; ++row) body(row, part);
                          });
    });
  }

  // `weight` is a tensor, or a Weight, which brings its own bias and precision.
  cpu::Packed pack(py::handle weight, py::handle bias, bool transposed = false) const;
};

py::object attend(const Host& host, py::handle rows, py::handle cache, const Integers& places,
                  const Integers& lengths, int heads);

}  // namespace fastnmt::python
