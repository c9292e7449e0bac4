#include "kernels/cpu/runtime/matmul.h"

namespace fastnmt::cpu {

// The most of `b` that is packed at once.
constexpr int kSliceDepth = 512, kSliceColumns = 32 * kBlockColumns;

void Matmul::run(const Kernels& kernels, Context& context, Factor a, Factor b, int m, int n, int k,
                 ConstRows addend, Rows out, bool bf16) {
  const int most = kSliceDepth * (bf16 ? 2 : 1);
  const int64_t slices = round_up(k, most) / most;
  for (int column = 0, columns; column < n; column += columns) {
    columns = std::min(kSliceColumns, n - column);
    const Rows to = out.from(0, column);
    for (int64_t slice = 0; slice < slices; ++slice) {
      const int first = int(k * slice / slices), depth = int(k * (slice + 1) / slices) - first;
      const ConstRows right =
          b.transposed ? b.rows.from(column, first) : b.rows.from(first, column);
      right_.refer(kernels, *context.team, {right, !b.transposed, depth, columns},
                   Use::once(m, bf16));
      const ConstRows so_far = slice ? ConstRows(to) : addend.from(0, column);
      if (a.transposed) {
        transposed_slice(context, a.rows.from(first), m, depth, so_far, to);
      } else {
        right_.apply(context, a.rows.from(0, first), m, so_far, to);
      }
    }
  }
}

// Each thread transposes a block of its own rows at a time, and multiplies it while it is in cache.
void Matmul::transposed_slice(Context& context, ConstRows a, int m, int k, ConstRows addend,
                              Rows out) {
  constexpr int kGrain = 16;
  const Kernels& kernels = right_.kernels();
  // Below a depth of eight, the time goes into writing the result.
  const int parts = context.team->parts(int(round_up(m, kGrain) / kGrain),
                                        int64_t{m} * right_.padded_units() * std::max(k, 8));
  const bool bf16 = right_.panels().bf16;
  const int depth = right_.panels().depth;
  const Rows scratch = left_.rows(parts * kBlockRows, depth);
  const Rows paired = paired_.rows(bf16 ? parts * depth : 0, kBlockRows);
  context.team->split(m, kGrain, parts, [&](Range rows, int part) {
    const Rows left = scratch.from(part * kBlockRows);
    for (int row = rows.begin; row < rows.end; row += kBlockRows) {
      const int count = std::min(kBlockRows, rows.end - row);
      if (bf16) pair_across(kernels, a.from(0, row), k, count, paired.from(part * depth));
      kernels.transpose(bf16 ? paired.from(part * depth) : a.from(0, row), depth, count, left);
      kernels.linear({operand_of(left, count), right_.panels(), right_.units(), addend.from(row),
                      Activation::kNone, out.from(row)},
                     {0, right_.padded_units()});
    }
  });
}

}  // namespace fastnmt::cpu
