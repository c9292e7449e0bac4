// Many steps of a layer whose weights fit L1. A step is then a chain of a few hundred cycles, so
// both products stay in registers. It sums in the order of the other kernels.
#include "kernels/cpu/gates.h"
#include "kernels/cpu/row_sums.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

// One stage of one row. `from` is what the state's product multiplies.
template <Stage kStage>
void take(const SmallLayerArgs& args, const Panels& weight, const float* x, const float* from,
          const Units& row) {
  const auto panel = [&](int unit, auto inner, auto outer) {
    using Lanes = decltype(inner);
    const auto optional = [&](float* values) { return values ? values + unit : nullptr; };
    const RowSums<kStage == Stage::kLstm ? 4 : 3, Lanes> input(args.input, unit, x);
    const RowSums<gates_in(kStage), Lanes> sum(weight, unit, from);
    advance<kStage>({row.state + unit, row.memory + unit, row.out + unit, optional(row.copy),
                     optional(row.saved), row.width},
                    input, sum, inner, outer);
  };
  int unit = 0;
  for (; unit + kPanelColumns <= args.width; unit += kPanelColumns)
    panel(unit, TwinLanes{}, TwinLanes{});
  const int left = args.width - unit;
  if (left > kLanes) return panel(unit, TwinLanes{}, TwinLanes<FirstLanes>{{left - kLanes}});
  if (left == kLanes) return panel(unit, AllLanes{}, AllLanes{});
  if (left) panel(unit, AllLanes{}, FirstLanes{left});
}

template <Stage kStage>
[[gnu::flatten, gnu::noinline]] void run(const SmallLayerArgs args) {
  for (int64_t step = 0; step < args.steps; ++step) {
    for (int r = 0; r < args.rows; ++r) {
      const float* x = args.x[r] + step * args.x_step;
      const Units row{args.states[step % 2][r],
                      args.memory[r],
                      args.states[1 - step % 2][r],
                      args.copy.data ? args.copy[r] + step * args.copy_step : nullptr,
                      args.saved.data ? args.saved[r] + step * args.saved_step : nullptr,
                      args.width};
      if constexpr (kStage == Stage::kGruGates) {
        Units first = row;
        first.out = args.reset_states[r];
        take<kStage>(args, args.state, x, row.state, first);
        take<Stage::kGruCandidate>(args, args.candidate, x, first.out, row);
      } else {
        take<kStage>(args, args.state, x, row.state, row);
      }
    }
  }
}

}  // namespace

void small_layer(const SmallLayerArgs& args) {
  if (args.stage == Stage::kLstm) return run<Stage::kLstm>(args);
  if (args.stage == Stage::kGru) return run<Stage::kGru>(args);
  run<Stage::kGruGates>(args);
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
