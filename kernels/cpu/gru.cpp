// The GRU step, as epilogues of the state's product:
//   r = sigmoid(x_r + U_r h)    z = sigmoid(x_z + U_z h)    h' = z h + (1 - z) n
//   n = tanh(x_n + r (U_n h)) with the reset after, or tanh(x_n + U_n (r h)) with it before.
#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// One row's buffers, each at the block's first unit.
struct Row {
  const float *sums, *x_r, *x_z, *x_n, *h;
  float *z, *out;
};

// Runs body(row, i, lanes) over the units. Each has `gates` packed columns, and a block has
// `block_units`. Rows that share a state share its product, unless `x` has a row for each.
template <class Body>
void for_units(const GruArgs& args, Range units, int gates, int block_units, bool shared,
               Body body) {
  const Range columns{units.begin * gates, units.end * gates};
  for_blocks(args.x, args.weight, columns, block_units * gates, [&](const Block& block) {
    const int first = block.columns.begin / gates;
    const int count = least(block.columns.end / gates, args.width) - first;
    const Range rows = shared ? Range{0, args.rows} : block.rows;
    for (int r = rows.begin; r < rows.end; ++r) {
      const int state = args.state_of ? args.state_of[r] : r;
      const int product = shared ? state : r;
      if (product < block.rows.begin || product >= block.rows.end) continue;
      const float* x = args.gates[r] + first;
      const Row row{block.row(product),
                    x,
                    x + args.width,
                    x + 2 * args.width,
                    args.state[state] + first,
                    args.update.data ? args.update[r] + first : nullptr,
                    args.out[r] + first};
      for_vectors(0, count, [&](int i, auto lanes) { body(row, i, lanes); });
    }
  });
}

inline Vec blend(Vec z, Vec h, Vec n) { return fma(z, h - n, n); }

}  // namespace

void gru(const GruArgs& args, Range units) {
  const bool shared = args.state_of != nullptr;
  const auto reset = [](const Row& row, int i, auto lanes) {
    return sigmoid(lanes.get(row.x_r + i) + load(row.sums + i));
  };
  const auto update = [](const Row& row, int i, auto lanes) {
    return sigmoid(lanes.get(row.x_z + i) + load(row.sums + kColumnGrain + i));
  };
  switch (args.stage) {
    case GruStage::kResetAfter:
      return for_units(
          args, units, 3, kColumnGrain, shared, [&](const Row& row, int i, auto lanes) {
            const Vec u_n = load(row.sums + 2 * kColumnGrain + i);
            const Vec n = tanh(fma(reset(row, i, lanes), u_n, lanes.get(row.x_n + i)));
            lanes.put(row.out + i, blend(update(row, i, lanes), lanes.get(row.h + i), n));
          });
    case GruStage::kGates:
      return for_units(args, units, 2, kColumnGrain, shared,
                       [&](const Row& row, int i, auto lanes) {
                         lanes.put(row.out + i, reset(row, i, lanes) * lanes.get(row.h + i));
                         lanes.put(row.z + i, update(row, i, lanes));
                       });
    case GruStage::kCandidate:
      return for_units(args, units, 1, kBlockColumns, false, [](const Row& row, int i, auto lanes) {
        const Vec n = tanh(lanes.get(row.x_n + i) + load(row.sums + i));
        lanes.put(row.out + i, blend(lanes.get(row.z + i), lanes.get(row.h + i), n));
      });
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
