// `project` and `cell` for a single row. It waits for its weights alone, so each panel's sums go
// from registers to the gates, with no call or store between two runs of loads.
#include "kernels/cpu/gates.h"
#include "kernels/cpu/row_sums.h"
#include "kernels/cpu/stream.h"

namespace fastnmt::cpu::FASTNMT_ISA {
namespace {

template <Stage kStage>
[[gnu::flatten, gnu::noinline]] void run(const ProjectArgs* projection, const CellArgs& args,
                                         bool backwards) {
  constexpr int kInputGates = kStage == Stage::kLstm ? 4 : 3;
  const float *state = args.state[0], *gates = args.gates[0];
  float *memory = args.memory[0], *out = args.out[0];
  // `whole` reaches what is padded, and `lanes` the rest.
  const auto panel = [&](int unit, auto whole, auto lanes) {
    using Input = RowSums<kInputGates, decltype(whole)>;
    using State = RowSums<gates_in(kStage), decltype(whole)>;
    Input input;
    State sum;
    if (backwards) sum = State::of(args.weight, unit, args.x);
    if (projection && kStage != Stage::kGruCandidate) {
      input = Input::of(projection->weight, unit, projection->x);
      if (kStage == Stage::kGruGates)
        whole.put(projection->out[0] + 2 * args.gate_stride + unit, input(2));
    } else {
      for (int g = 0; g < kInputGates; ++g)
        input.gates[g] = lanes.get(gates + g * args.gate_stride + unit);
    }
    if (!backwards) sum = State::of(args.weight, unit, args.x);
    advance<kStage>({state + unit, memory + unit, out + unit}, input, sum, lanes, lanes);
  };
  const int end = args.width / kPanelColumns * kPanelColumns, left = args.width - end;
  for (int done = 0; done < end; done += kPanelColumns)
    panel(backwards ? end - kPanelColumns - done : done, TwinLanes{}, TwinLanes{});
  if (left > kLanes) return panel(end, TwinLanes{}, TwinLanes<FirstLanes>{{left - kLanes}});
  if (left == kLanes) return panel(end, AllLanes{}, AllLanes{});
  if (left) panel(end, AllLanes{}, FirstLanes{left});
}

}  // namespace

void row_cell(const ProjectArgs* projection, const CellArgs& args, bool backwards) {
  switch (args.stage) {
    case Stage::kGru:
      return run<Stage::kGru>(projection, args, backwards);
    case Stage::kGruGates:
      return run<Stage::kGruGates>(projection, args, backwards);
    case Stage::kGruCandidate:
      return run<Stage::kGruCandidate>(projection, args, backwards);
    case Stage::kLstm:
      return run<Stage::kLstm>(projection, args, backwards);
  }
}

}  // namespace fastnmt::cpu::FASTNMT_ISA
