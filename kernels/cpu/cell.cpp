// A recurrent step, as epilogues of the state's product. A GRU:
//   r = sigmoid(x_r + U_r h)    z = sigmoid(x_z + U_z h)    h' = z h + (1 - z) n
//   n = tanh(x_n + r (U_n h)) with the reset after, or tanh(x_n + U_n (r h)) with it before.
// An LSTM, where g is a tanh and the other gates are sigmoids of x + U h:
//   c' = f c + i g    h' = o tanh(c')
#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// One row's buffers, each at the block's first unit.
struct Row {
  const float *sums, *gates, *state;
  float *memory, *out, *copy, *saved;
  int gate_stride, width;
};

// One vector of one row's units.
template <class Lanes>
struct Units {
  const Row& row;
  int i;
  Lanes lanes;

  Vec sum(int gate) const { return load(row.sums + gate * kColumnGrain + i); }
  Vec input(int gate) const { return lanes.get(row.gates + gate * row.gate_stride + i); }
  Vec gate(int gate) const { return input(gate) + sum(gate); }
  Vec get(const float* from) const { return lanes.get(from + i); }
  void put(float* to, Vec x) const { lanes.put(to + i, x); }

  void finish(Vec state) const {
    put(row.out, state);
    if (row.copy) put(row.copy, state);
  }

  // Into consecutive slots.
  template <class... Vecs>
  void save(int slot, Vecs... values) const {
    if (row.saved) (put(row.saved + int64_t{row.width} * slot++, values), ...);
  }
};

// Runs body(Units) over the units. Each has kGates packed columns. Rows that share a state share
// its product, unless `x` has a row for each.
template <int kGates, class Body>
[[gnu::flatten]] void for_units(const CellArgs& args, Range units, bool shared, Body body) {
  const Range columns{units.begin * kGates, units.end * kGates};
  constexpr int kStep = kGates == 1 ? kBlockColumns : kGates * kColumnGrain;
  for_blocks(args.x, args.weight, columns, kStep, [&](const Block& block) {
    const int first = block.columns.begin / kGates;
    const int count = least(block.columns.end / kGates, args.width) - first;
    const Range rows = shared ? Range{0, args.rows} : block.rows;
    for (int r = rows.begin; r < rows.end; ++r) {
      const int state = args.state_of ? args.state_of[r] : r;
      const int product = shared ? state : r;
      if (product < block.rows.begin || product >= block.rows.end) continue;
      const auto optional = [&](const Rows& rows) { return rows.data ? rows[r] + first : nullptr; };
      const Row row{block.row(product),    args.gates[r] + first, args.state[state] + first,
                    optional(args.memory), args.out[r] + first,   optional(args.copy),
                    optional(args.saved),  args.gate_stride,      args.width};
      for_vectors(0, count,
                  [&](int i, auto lanes) { body(Units<decltype(lanes)>{row, i, lanes}); });
    }
  });
}

inline Vec blend(Vec z, Vec h, Vec n) { return fma(z, h - n, n); }

}  // namespace

void project(const ProjectArgs& args, Range units) {
  const int gates = args.gates;
  const Range columns{units.begin * gates, units.end * gates};
  for_blocks(args.x, args.weight, columns, gates * kColumnGrain, [&](const Block& block) {
    const int first = block.columns.begin / gates, count = least(kColumnGrain, args.width - first);
    for (int row = block.rows.begin; row < block.rows.end; ++row) {
      const float* sums = block.row(row);
      float* out = args.out[row] + first;
      for (int gate = 0; gate < gates; ++gate, sums += kColumnGrain, out += args.gate_stride)
        for_vectors(0, count, [&](int i, auto lanes) { lanes.put(out + i, load(sums + i)); });
    }
  });
}

void cell(const CellArgs& args, Range units) {
  const bool shared = args.state_of != nullptr;
  switch (args.stage) {
    case Stage::kGru:
      return for_units<3>(args, units, shared, [](auto u) {
        const Vec h = u.get(u.row.state), r = sigmoid(u.gate(0)), z = sigmoid(u.gate(1));
        const Vec scaled = u.sum(2), n = tanh(fma(r, scaled, u.input(2)));
        u.finish(blend(z, h, n));
        u.save(0, h, r, z, n, scaled);
      });
    case Stage::kGruGates:
      return for_units<2>(args, units, shared, [](auto u) {
        const Vec h = u.get(u.row.state), r = sigmoid(u.gate(0)), z = sigmoid(u.gate(1));
        u.put(u.row.out, r * h);
        u.put(u.row.memory, z);
        u.save(0, h, r, z);
        u.save(kSavedResetState, r * h);
      });
    case Stage::kGruCandidate:
      return for_units<1>(args, units, false, [](auto u) {
        const Vec n = tanh(u.input(2) + u.sum(0));
        u.finish(blend(u.get(u.row.memory), u.get(u.row.state), n));
        u.save(3, n);
      });
    case Stage::kLstm:
      return for_units<4>(args, units, shared, [](auto u) {
        const Vec i = sigmoid(u.gate(0)), f = sigmoid(u.gate(1));
        const Vec g = tanh(u.gate(2)), o = sigmoid(u.gate(3));
        const Vec before = u.get(u.row.memory), after = fma(f, before, i * g);
        u.put(u.row.memory, after);
        u.finish(o * tanh(after));
        u.save(0, u.get(u.row.state), i, f, g, o, before);
      });
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
