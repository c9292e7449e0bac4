#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::cpu {

CellLayer::CellLayer(const Kernels& kernels, const Matrix& weight, std::span<const float> bias,
                     Cell kind)
    : kind_(kind),
      gates_(kernels, weight, bias, {0, first_gates(kind) * weight.columns}, first_gates(kind)) {
  if (kind == Cell::kGruResetBefore)
    candidate_.emplace(kernels, weight, bias, Range{2 * weight.columns, weight.rows});
}

void CellLayer::step(Context& context, ConstRows gates, const SharedRows& state, int rows,
                     Rows out) const {
  const int width = gates_.units();
  const auto run_stage = [&](Stage stage, const Packed& weight, ConstRows x, int x_rows,
                             Rows update, Rows to) {
    const CellArgs args{.stage = stage,
                        .x = weight.prepare(context, x, x_rows),
                        .weight = weight.panels(),
                        .rows = rows,
                        .width = width,
                        .gates = gates,
                        .gate_stride = width,
                        .state = state.distinct,
                        .state_of = state.of,
                        .memory = update,
                        .out = to};
    weight.split(context, x_rows, [&](Range units) { weight.kernels().cell(args, units); });
  };
  if (kind_ == Cell::kLstm) {
    for (int row = 0; row < rows; ++row)
      std::copy_n(state.distinct[state.of ? state.of[row] : row] + width, width, out[row] + width);
    return run_stage(Stage::kLstm, gates_, state.distinct, state.count, out.from(0, width), out);
  }
  if (!candidate_) return run_stage(Stage::kGru, gates_, state.distinct, state.count, {}, out);
  const Rows reset = context.floats[0].rows(rows, width);
  const Rows update = context.floats[1].rows(rows, width);
  run_stage(Stage::kGruGates, gates_, state.distinct, state.count, update, reset);
  run_stage(Stage::kGruCandidate, *candidate_, reset, rows, update, out);
}

void CellLayer::run(Context& context, ConstRows gates, Sentences sentences, bool reverse,
                    Rows out) const {
  const int width = gates_.units() * (kind_ == Cell::kLstm ? 2 : 1);
  scan(context, gates, sentences, reverse, width, out,
       [&](const auto&... arguments) { step(context, arguments...); });
}

void scan(Context& context, ConstRows x, Sentences sentences, bool reverse, int width, Rows out,
          const ScanStep& step) {
  float* zeros = context.floats[2].reserve(width);
  std::fill_n(zeros, width, 0.0f);
  int32_t* inputs = context.indices[0].reserve(sentences.size());
  int32_t* before = context.indices[1].reserve(sentences.size());
  int32_t* after = context.indices[2].reserve(sentences.size());
  for (int time = 0;; ++time) {
    int rows = 0;
    for (const auto [begin, end] : sentences) {
      if (time >= end - begin) continue;
      const int token = reverse ? end - 1 - time : begin + time;
      inputs[rows] = x.index ? x.index[token] : token;
      before[rows] = time == 0 ? 0 : reverse ? token + 1 : token - 1;
      after[rows++] = token;
    }
    if (rows == 0) return;
    const SharedRows state = time == 0 ? SharedRows{{zeros}, 1, before}
                                       : SharedRows{{out.data, out.stride, before}, rows};
    step({x.data, x.stride, inputs}, state, rows, {out.data, out.stride, after});
  }
}

}  // namespace fastnmt::cpu
