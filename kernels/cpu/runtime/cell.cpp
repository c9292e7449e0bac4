#include "kernels/cpu/runtime/layers.h"

namespace fastnmt::cpu {

CellLayer::CellLayer(const Kernels& kernels, const Matrix& weight, std::span<const float> bias,
                     Cell kind)
    : kind_(kind),
      gates_(kernels, weight, bias, {0, first_gates(kind) * weight.columns}, first_gates(kind)) {
  if (kind == Cell::kGruResetBefore)
    candidate_.emplace(kernels, weight, bias, Range{2 * weight.columns, weight.rows});
}

CellLayer::CellLayer(const Kernels& kernels, Team& team, ConstRows weight, const float* bias,
                     int units, Cell kind, bool bf16)
    : kind_(kind) {
  gates_.refer(kernels, team, {weight, false, units, units, first_gates(kind), bias},
               Use::often(bf16));
  if (kind != Cell::kGruResetBefore) return;
  candidate_.emplace().refer(
      kernels, team,
      {weight.from(2 * units), false, units, units, 1, bias ? bias + 2 * units : nullptr},
      Use::often(bf16));
}

void CellLayer::step(Context& context, ConstRows gates, const SharedRows& state, int rows, Rows out,
                     Rows saved) const {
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
                        .out = to,
                        .saved = saved};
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

CellBackward::CellBackward(const Kernels& kernels, Team& team, ConstRows weight, int units,
                           Cell kind, bool bf16)
    : kind_(kind) {
  gates_.refer(kernels, team, {weight, true, first_gates(kind) * units, units}, Use::often(bf16));
  if (kind == Cell::kGruResetBefore)
    candidate_.refer(kernels, team, {weight.from(2 * units), true, units, units}, Use::often(bf16));
}

void CellBackward::step(Context& context, ConstRows saved, ConstRows d_out, int rows, Rows d_state,
                        Rows d_gates, Rows d_product) const {
  const int width = gates_.units(), state_size = kind_ == Cell::kLstm ? 2 * width : width;
  const auto run_stage = [&](Stage stage, Rows d_memory) {
    constexpr int kUnitCost = 100;  // In multiply-adds.
    const int parts = context.team->parts(rows, int64_t{rows} * width * kUnitCost);
    context.team->split(rows, 1, parts, [&](Range own, int) {
      for (int row = own.begin; row < own.end && stage != Stage::kGruGates; ++row)
        std::copy_n(d_out[row], state_size, d_state[row]);
      gates_.kernels().cell_backward({.stage = stage,
                                      .rows = own.size(),
                                      .width = width,
                                      .saved = saved.from(own.begin),
                                      .d_state = d_state.from(own.begin),
                                      .d_memory = d_memory.from(own.begin),
                                      .d_gates = d_gates.from(own.begin),
                                      .d_state_gates = d_product.from(own.begin)});
    });
  };
  if (kind_ == Cell::kGruResetBefore) {
    const Rows d_reset_state = context.floats[0].rows(rows, width);
    run_stage(Stage::kGruCandidate, {});
    candidate_.apply(context, d_gates.from(0, 2 * width), rows, {}, d_reset_state);
    run_stage(Stage::kGruGates, d_reset_state);
  } else if (kind_ == Cell::kLstm) {
    run_stage(Stage::kLstm, d_state.from(0, width));
  } else {
    run_stage(Stage::kGru, {});
  }
  gates_.apply(context, d_product, rows, d_state, d_state);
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
