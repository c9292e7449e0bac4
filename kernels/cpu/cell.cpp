// A recurrent step of any size: the input's product, and the gates as epilogues of the state's.
#include "kernels/cpu/gates.h"
#include "kernels/cpu/product.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// Rows that share a state share its product, except in the stage where `x` has a row for each.
template <Stage kStage>
[[gnu::flatten, gnu::noinline]] void run(const CellArgs& args, Range units) {
  constexpr int kGates = gates_in(kStage);
  constexpr int kStep = kGates == 1 ? kBlockColumns : kGates * kColumnGrain;
  const bool shared = args.state_of && kStage != Stage::kGruCandidate;
  const Range columns{units.begin * kGates, units.end * kGates};
  for_blocks(args.x, args.weight, columns, kStep, [&](const Block& block) {
    const int first = block.columns.begin / kGates;
    const int count = least(block.columns.end / kGates, args.width) - first;
    const Range rows = shared ? Range{0, args.rows} : block.rows;
    for (int r = rows.begin; r < rows.end; ++r) {
      const int state = args.state_of ? args.state_of[r] : r;
      const int product = shared ? state : r;
      if (product < block.rows.begin || product >= block.rows.end) continue;
      const auto body = [&](int i, auto lanes) {
        const auto at = [&](const Rows& rows) { return rows.data ? rows[r] + first + i : nullptr; };
        const float *gates = args.gates[r] + first + i, *sums = block.row(product) + i;
        advance<kStage>(
            {args.state[state] + first + i, at(args.memory), args.out[r] + first + i, at(args.copy),
             at(args.saved), args.width},
            [&](int gate) { return lanes.get(gates + gate * args.gate_stride); },
            [&](int gate) { return lanes.get(sums + gate * kColumnGrain); }, lanes, lanes);
      };
      int i = 0;
      for (; i + 2 * kLanes <= count; i += 2 * kLanes) body(i, TwinLanes{});
      for_vectors(i, count, body);
    }
  });
}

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
  switch (args.stage) {
    case Stage::kGru:
      return run<Stage::kGru>(args, units);
    case Stage::kGruGates:
      return run<Stage::kGruGates>(args, units);
    case Stage::kGruCandidate:
      return run<Stage::kGruCandidate>(args, units);
    case Stage::kLstm:
      return run<Stage::kLstm>(args, units);
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
