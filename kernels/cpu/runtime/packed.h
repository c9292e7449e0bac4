// Weights in the layout of one instruction set's product.
#pragma once

#include <span>

#include "kernels/cpu/runtime/context.h"
#include "kernels/cpu/runtime/matrix.h"

namespace fastnmt::cpu {

class Packed {
 public:
  // Packs `rows` of `weight`, and of `bias` unless that is empty. The rows are `gates` equal
  // runs, and kColumnGrain of each run are packed in turn.
  Packed(const Kernels& kernels, const Matrix& weight, std::span<const float> bias, Range rows,
         int gates = 1);

  const Kernels& kernels() const { return *kernels_; }
  const Panels& panels() const { return panels_; }
  int units() const { return units_; }  // Outputs of each gate.
  int padded_units() const { return int(round_up(units_, kColumnGrain)); }

  // `x` in this matrix's precision. Valid until the context prepares another.
  Operand prepare(Context& context, ConstRows x, int rows) const;

  // Counts a product of `rows` rows, and says how many parts it is worth, in steps of `grain`
  // units.
  int plan(Context& context, int rows, int grain) const;

  // Calls task(units) on the context's threads, for a product of `rows` rows.
  template <class Task>
  void split(Context& context, int rows, const Task& task) const {
    context.team->split(padded_units(), kColumnGrain, plan(context, rows, kColumnGrain),
                        [&](Range units, int) { task(units); });
  }

 private:
  void pack_row(const Matrix& weight, int row, int column);

  const Kernels* kernels_;
  int inputs_, units_, gates_;
  Panels panels_{};
  Buffer<char> words_;
  std::vector<float> bias_, scales_;
  std::vector<int32_t> offsets_;
};

}  // namespace fastnmt::cpu
