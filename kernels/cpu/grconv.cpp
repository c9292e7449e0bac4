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
        const Vec fresh = relu(load(sums + i));
        lanes.put(out + i, fma(w_new, fresh, children));
        if (args.news.data) lanes.put(args.news[row] + first + i, fresh);
      });
    }
  });
}

void grconv_backward(const GrConvBackwardArgs& args) {
  const int width = args.width;
  for (int row = 0; row < args.rows; ++row) {
    const float* soft = args.gates[row];
    float used[3];
    int largest = 0;
    for (int k = 1; k < 3; ++k) largest = soft[k] > soft[largest] ? k : largest;
    for (int k = 0; k < 3; ++k) used[k] = args.hard ? k == largest : soft[k];

    const float *d_out = args.d_out[row], *news = args.news[row], *pair = args.pairs[row];
    float *d_sums = args.d_sums[row], *d_pair = args.d_pairs[row];
    Vec dots[3] = {};
    for_vectors(0, width, [&](int i, auto lanes) {
      const Vec d = lanes.get(d_out + i), fresh = lanes.get(news + i);
      dots[0] = fma(d, fresh, dots[0]);
      lanes.put(d_sums + i, fresh <= 0 ? Vec{} : d * used[0]);
      for (int k = 1, at = i; k < 3; ++k, at += width) {
        dots[k] = fma(d, lanes.get(pair + at), dots[k]);
        lanes.put(d_pair + at, fma(d, splat(used[k]), lanes.get(d_pair + at)));
      }
    });

    float d_gates[3], mean = 0;
    for (int k = 0; k < 3; ++k) {
      d_gates[k] = sum_of(dots[k]) + (args.d_gates.data ? args.d_gates[row][k] : 0);
      mean += soft[k] * d_gates[k];
    }
    for (int k = 0; k < 3; ++k) d_sums[width + k] = soft[k] * (d_gates[k] - mean);
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
