// The forward pass. Threads divide by direction, then by rows, and last by units: only that needs
// them to meet at every step.
#include "kernels/cpu/runtime/recurrent.h"

#include "kernels/cpu/runtime/machine.h"

namespace fastnmt::cpu {
namespace {

// With this many rows, weights that stream from a shared cache keep up.
constexpr int kManyRows = 24;
// A small layer's weights fit any L1, and its input's product is short enough to take row by row.
constexpr int kSmallLayerBytes = 32 << 10, kSmallLayerInputs = 48;

void copy_or_zero(ConstRows from, int row, int width, float* to) {
  from.data ? std::copy_n(from[row], width, to) : std::fill_n(to, width, 0.0f);
}

// At most kBlockRows rows of one direction, through all of their steps.
class Run {
 public:
  Run(Context& context, const LayerShape& shape, const Weights& weights, const Schedule& schedule,
      const ForwardCall& call, int direction, Range rows, bool turned)
      : context_(context),
        kernels_(weights.state.kernels()),
        shape_(shape),
        weights_(weights),
        schedule_(schedule),
        call_(call),
        direction_(direction),
        rows_(rows),
        steps_(schedule.length(rows.begin)),
        turned_(turned),
        out_(call.out.from(int64_t{direction} * shape.units)),
        states_(context.floats[0].rows(2 * rows.size(), shape.units)),
        memory_(context.floats[1].rows(rows.size(), shape.units)),
        reset_states_(context.floats[2].rows(rows.size(), shape.units)),
        gate_stride_(weights.state.padded_units()) {
    const int most = int(std::min<int64_t>(kBlockRows, int64_t{steps_} * rows.size()));
    inputs_ = context.floats[3].rows(most, shape.inputs);
    gates_ = context.floats[4].rows(most, int64_t{gate_stride_} * shape.gates());
  }

  void operator()() {
    const bool lstm = shape_.cell == Cell::kLstm;
    const auto& [state, cell] = call_.initial[direction_];
    for (int row = rows_.begin; row < rows_.end; ++row) {
      const int r = row - rows_.begin;
      copy_or_zero(schedule_.sorted(state), row, shape_.units, states(first_turn(row))[r]);
      if (lstm) copy_or_zero(schedule_.sorted(cell), row, shape_.units, memory_[r]);
    }
    const bool small = weights_.are_small(shape_);
    for (int turn = 0; turn < steps_;) turn = small ? small_turns(turn) : chunk(turn);
    const States<float>& final = call_.final[direction_];
    for (int row = rows_.begin; row < rows_.end; ++row) {
      const int r = row - rows_.begin, length = schedule_.length(row);
      std::copy_n(states(first_turn(row) + length)[r], shape_.units,
                  schedule_.sorted(final.state)[row]);
      if (lstm) std::copy_n(memory_[r], shape_.units, schedule_.sorted(final.cell)[row]);
      if (!out_.data || schedule_.packed()) continue;
      for (int step = length; step < schedule_.steps(); ++step)
        std::fill_n(schedule_.at(out_, step)[row], shape_.units, 0.0f);
    }
  }

 private:
  // Turns count steps in the order that they are taken.
  int step_of(int turn) const { return direction_ ? steps_ - 1 - turn : turn; }
  int first_turn(int row) const { return direction_ ? steps_ - schedule_.length(row) : 0; }
  Rows states(int turn) const { return states_.from(turn % 2 * rows_.size()); }

  Rows saved(int step) const {
    return call_.saved[direction_].from(schedule_.first_token(step) + rows_.begin);
  }

  void reset(int turn) const {
    schedule_.for_resets(call_.resets, step_of(turn), direction_, rows_, [&](int row) {
      std::fill_n(states(turn)[row - rows_.begin], shape_.units, 0.0f);
      std::fill_n(memory_[row - rows_.begin], shape_.units, 0.0f);
    });
  }

  // As many turns as have the same rows and no reset between them. Returns the next.
  int small_turns(int first) {
    reset(first);
    const int step = step_of(first);
    const Range all{0, schedule_.batch()};
    const int running = schedule_.running(step, all);
    int end = first + 1;
    for (; end < steps_ && schedule_.running(step_of(end), all) == running; ++end) {
      bool resets = false;
      schedule_.for_resets(call_.resets, step_of(end), direction_, rows_,
                           [&](int) { resets = true; });
      if (resets) break;
    }
    const auto rows_at = [&](const auto& sequence, int step) {
      return schedule_.at(sequence, step).from(rows_.begin);
    };
    const int next = step_of(std::min(first + 1, end - 1));
    kernels_.small_layer({.stage = first_stage(shape_.cell),
                          .input = weights_.input.panels(),
                          .state = weights_.state.panels(),
                          .candidate = weights_.candidate.panels(),
                          .steps = end - first,
                          .rows = schedule_.running(step, rows_),
                          .width = shape_.units,
                          .x = rows_at(call_.x, step),
                          .states = {states(first), states(first + 1)},
                          .memory = memory_,
                          .reset_states = reset_states_,
                          .copy = rows_at(out_, step),
                          .saved = saved(step),
                          .x_step = rows_at(call_.x, next).data - rows_at(call_.x, step).data,
                          .copy_step = rows_at(out_, next).data - rows_at(out_, step).data,
                          .saved_step = saved(next).data - saved(step).data});
    return end;
  }

  // As many turns as fill a block of the input's product. Returns the next.
  int chunk(int first) {
    int end = first, tokens = 0;
    for (; end < steps_; ++end) {
      const int running = schedule_.running(step_of(end), rows_);
      if (tokens + running > kBlockRows) break;
      const ConstRows x = schedule_.at(call_.x, step_of(end)).from(rows_.begin);
      for (int r = 0; r < running; ++r) std::copy_n(x[r], shape_.inputs, inputs_[tokens++]);
    }
    const ProjectArgs projection{weights_.input.prepare(context_, inputs_, tokens, 1),
                                 weights_.input.panels(),
                                 shape_.gates(),
                                 shape_.units,
                                 gate_stride_,
                                 gates_};
    for (int turn = first, token = 0; turn < end; ++turn)
      token += take(turn, gates_.from(token), turn == first ? &projection : nullptr);
    return end;
  }

  // One turn. Returns its rows.
  int take(int turn, ConstRows gates, const ProjectArgs* projection) {
    const int step = step_of(turn), rows = schedule_.running(step, rows_);
    const Rows before = states(turn);
    reset(turn);
    CellArgs args{.stage = first_stage(shape_.cell),
                  .x = weights_.state.prepare(context_, before, rows),
                  .weight = weights_.state.panels(),
                  .rows = rows,
                  .width = shape_.units,
                  .gates = gates,
                  .gate_stride = gate_stride_,
                  .state = before,
                  .memory = memory_,
                  .out = states(turn + 1),
                  .copy = schedule_.at(out_, step).from(rows_.begin),
                  .saved = saved(step)};
    // What the last turn read last is still in cache, so few rows start there.
    const bool backwards = rows <= kFewRows && (turn % 2 == 1) != turned_;
    if (shape_.cell != Cell::kGruResetBefore) {
      sweep(weights_.state, args, projection, backwards);
      return rows;
    }
    args.out = reset_states_;
    sweep(weights_.state, args, projection, backwards);
    args.stage = Stage::kGruCandidate;
    args.x = weights_.candidate.prepare(context_, reset_states_, rows);
    args.weight = weights_.candidate.panels();
    args.out = states(turn + 1);
    sweep(weights_.candidate, args, nullptr, false);
    return rows;
  }

  // A thread projects the inputs for its own units, so the threads meet only once.
  void sweep(const Packed& weight, const CellArgs& args, const ProjectArgs* projection,
             bool backwards) {
    int parts = 1;
    if (context_.team->wanted() > 1) {
      // Sharing a step also moves the state between cores, which can take microseconds. So it must
      // be worth twice as much as another task, and int8 weights count as the words that they fill.
      const int64_t work = weight.bytes() / kWordBytes * std::max(args.rows, kFewRows);
      parts = context_.team->parts(gate_stride_ / kColumnGrain, work / 2);
      if (projection)
        parts = std::max(parts, weights_.input.plan(context_, projection->x.rows, kColumnGrain));
    }
    context_.team->split(gate_stride_, kColumnGrain, parts, [&](Range units, int) {
      sweep_cell(kernels_, projection, args, units, backwards);
    });
  }

  Context& context_;
  const Kernels& kernels_;
  const LayerShape& shape_;
  const Weights& weights_;
  const Schedule& schedule_;
  const ForwardCall& call_;
  const int direction_;
  const Range rows_;
  const int steps_;
  const bool turned_;
  const Sequence<float> out_;
  const Rows states_, memory_, reset_states_;
  const int gate_stride_;
  Rows inputs_, gates_;
};

// The three matrices of `Weights`.
struct PlainWeights {
  Plain input, state, candidate;

  PlainWeights(const LayerShape& shape, const Parameters<const float>& parameters) {
    const auto& [w_input, w_state, input_bias, state_bias] = parameters;
    const int units = shape.units;
    input = {w_input, false, shape.inputs, units, shape.gates(), input_bias};
    state = {w_state, false, units, units, shape.first_gates(), state_bias};
    candidate = {w_state.from(2 * units),
                 false,
                 units,
                 units,
                 1,
                 state_bias ? state_bias + 2 * units : nullptr};
  }
};

Packed freeze_matrix(const Kernels& kernels, const Plain& plain, Precision precision) {
  Matrix matrix{plain.gates * plain.units, plain.inputs};
  matrix.values.reserve(size_t(matrix.rows) * matrix.columns);
  for (int row = 0; row < matrix.rows; ++row)
    matrix.values.insert(matrix.values.end(), plain.rows[row], plain.rows[row] + plain.inputs);
  if (plain.inputs > kMostFp32Inputs) matrix.convert(precision);
  return {kernels,
          matrix,
          {plain.bias, plain.bias ? size_t(matrix.rows) : 0},
          {0, matrix.rows},
          plain.gates};
}

}  // namespace

int64_t LayerShape::work(const Schedule& schedule) const {
  constexpr int kWorkOfAStep = 2000;  // The gates' latency, however small the layer.
  const int64_t weights = int64_t{gates()} * units * (int64_t{inputs} + units);
  const int64_t rows = std::max(schedule.tokens(), int64_t{kFewRows} * schedule.longest());
  return directions * (rows * weights + schedule.tokens() * kWorkOfAStep);
}

Weights Weights::freeze(const Kernels& kernels, const LayerShape& shape,
                        const Parameters<const float>& parameters, Precision precision) {
  const PlainWeights plain(shape, parameters);
  return {freeze_matrix(kernels, plain.input, precision),
          freeze_matrix(kernels, plain.state, precision),
          shape.cell == Cell::kGruResetBefore ? freeze_matrix(kernels, plain.candidate, precision)
                                              : Packed()};
}

void sweep_cell(const Kernels& kernels, const ProjectArgs* projection, const CellArgs& args,
                Range units, bool backwards) {
  if (!projection && !backwards) return kernels.cell(args, units);
  for (int done = 0; done < units.size(); done += kColumnGrain) {
    const int first = backwards ? units.end - kColumnGrain - done : units.begin + done;
    if (projection) kernels.project(*projection, {first, first + kColumnGrain});
    kernels.cell(args, {first, first + kColumnGrain});
  }
}

bool Weights::are_small(const LayerShape& shape) const {
  int64_t bytes = 0;
  for (const Packed* weight : {&input, &state, &candidate}) {
    if (weight == &candidate && shape.cell != Cell::kGruResetBefore) break;
    if (weight->panels().plain || weight->panels().scales) return false;
    bytes += weight->bytes();
  }
  return bytes <= kSmallLayerBytes && shape.inputs <= kSmallLayerInputs;
}

int Workspace::Direction::plan_lanes(const Team& team, const LayerShape& shape, int64_t state_bytes,
                                     const Schedule& schedule) {
  int count = team.parts(schedule.batch(), shape.work(schedule) / shape.directions);
  if (count > 1 && 4 * state_bytes > 3 * private_cache_bytes()) {
    const int64_t rows = schedule.tokens() / schedule.longest();
    count = int(std::clamp<int64_t>(rows / kManyRows, 1, count));
    while (team.wanted() % count) --count;
  }
  while (std::ssize(lanes) < count) lanes.emplace_back();
  return count;
}

void Workspace::forward(const Kernels& kernels, Team& team, const Layer& layer,
                        const Schedule& schedule, const ForwardCall& call) {
  const LayerShape& shape = layer.shape;
  const bool two_stages = shape.cell == Cell::kGruResetBefore;
  team.divide(shape.directions, [&](int direction, Team& team) {
    Direction& own = directions_[direction];
    const Weights& weights = layer.frozen ? layer.frozen[direction] : own.live;
    // A single step reads the input's weights as often as the state's.
    const bool one_step = schedule.longest() == 1;
    const int64_t bytes = layer.frozen ? weights.state.bytes() + weights.candidate.bytes() +
                                             one_step * weights.input.bytes()
                                       : int64_t{sizeof(float)} * shape.gates() * shape.units *
                                             (shape.units + one_step * shape.inputs);
    const int lanes = own.plan_lanes(team, shape, bytes, schedule);
    if (!layer.frozen) {
      const PlainWeights plain(shape, layer.live[direction]);
      const Use steps{std::max<int64_t>(schedule.longest(), Use::once(schedule.tokens()).passes),
                      schedule.tokens()};
      own.live.input.refer(kernels, team, plain.input, Use::once(schedule.tokens()));
      own.live.state.refer(kernels, team, plain.state, steps);
      if (two_stages) own.live.candidate.refer(kernels, team, plain.candidate, steps);
    }
    team.divide(lanes, [&](int lane, Team& team) {
      Context& context = own.lanes[lane];
      context.team = &team;
      const Range rows = schedule.share({0, schedule.batch()}, lane, lanes);
      const int64_t runs = Use::once(rows.size()).passes;
      const auto bound = [&](int64_t run) { return rows.begin + int(rows.size() * run / runs); };
      for (int64_t run = 0; run < runs; ++run) {
        Run(context, shape, weights, schedule, call, direction, {bound(run), bound(run + 1)},
            turned)();
      }
    });
  });
}

}  // namespace fastnmt::cpu
