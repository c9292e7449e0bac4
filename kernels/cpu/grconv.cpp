// A grConv level: parent = w_new relu(W [left; right] + b) + w_left left + w_right right.
#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {

void grconv(const GrConvArgs& args, Range columns) {
  for_blocks(args.x, args.weight, columns, kBlockColumns, [&](const Block& block) {
    const int first = block.columns.begin, count = least(block.columns.end, args.width) - first;
    for (int row = block.rows.begin; row < block.rows.end; ++row) {
      const float* gates = args.gates[row];
      const Vec w_new = splat(gates[0]), w_left = splat(gates[1]), w_right = splat(gates[2]);
      const float* sums = block.row(row);
      const float* left = args.pairs[row] + first;
      const float* right = left + args.width;
      float* out = args.out[row] + first;
      for_vectors(0, count, [&](int i, auto lanes) {
        const Vec children = fma(w_left, lanes.get(left + i), w_right * lanes.get(right + i));
        lanes.put(out + i, fma(w_new, relu(load(sums + i)), children));
      });
    }
  });
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
