// The backward pass, a chunk of steps at a time. Only the state's gradient is sequential; the other
// gradients are one product each for the chunk, while its gates' gradients are in cache.
#include <limits>

#include "kernels/cpu/runtime/recurrent.h"

namespace fastnmt::cpu {
namespace {

// A chunk is deep enough to hide reading and writing the weights' gradients, and large enough to
// hide the threads' meetings.
constexpr int64_t kChunkTokens = 256, kChunkNumbers = 1 << 16;

class Backward {
 public:
  Backward(const Kernels& kernels, Team& team, Workspace::Direction& own, const Layer& layer,
           const Schedule& schedule, const BackwardCall& call, int direction, float* d_x)
      : kernels_(kernels),
        team_(team),
        own_(own),
        shape_(layer.shape),
        parameters_(layer.live[direction]),
        d_parameters_(call.d_parameters[direction]),
        schedule_(schedule),
        call_(call),
        direction_(direction),
        units_(shape_.units),
        width_(shape_.gates() * units_),
        two_stages_(shape_.cell == Cell::kGruResetBefore),
        d_x_(schedule.dense(d_x, shape_.inputs)),
        saved_(call.saved[direction]),
        d_state_(schedule.sorted(call.d_initial[direction].state)),
        d_cell_(schedule.sorted(call.d_initial[direction].cell)) {
    own.context.team = &team;
  }

  void operator()() {
    begin();
    const int steps = schedule_.longest();
    if (steps == 0) return;
    const int lanes =
        own_.plan_lanes(team_, shape_, int64_t{sizeof(float)} * width_ * units_, schedule_);
    const int64_t most_tokens = std::max(kChunkTokens, kChunkNumbers / width_);
    const int most_steps = std::numeric_limits<int32_t>::max() / schedule_.batch();
    for (int done = 0; done < steps;) {
      const auto last = [&](int count) {
        return direction_ ? Range{done, done + count} : Range{steps - done - count, steps - done};
      };
      int count = 1;
      while (done + count < steps && count < most_steps && tokens(last(count + 1)) <= most_tokens)
        ++count;
      chunk(last(count), lanes, done == 0);
      done += count;
    }
  }

 private:
  int64_t tokens(Range steps) const {
    return schedule_.first_token(steps.end) - schedule_.first_token(steps.begin);
  }

  void begin() {
    const auto copy = [&](ConstRows from, Rows to) {
      for (int row = 0; to.data && row < schedule_.batch(); ++row)
        from.data ? std::copy_n(from[row], units_, to[row]) : std::fill_n(to[row], units_, 0.0f);
    };
    copy(call_.d_final[direction_].state, call_.d_initial[direction_].state);
    copy(call_.d_final[direction_].cell, call_.d_initial[direction_].cell);
    for (float* bias : {d_parameters_.input_bias, d_parameters_.state_bias})
      if (bias) std::fill_n(bias, width_, 0.0f);
    if (d_x_.data && schedule_.has_padding())
      std::fill_n(d_x_.data, schedule_.dense_rows() * shape_.inputs, 0.0f);
    if (schedule_.tokens() == 0) {
      for (int row = 0; row < width_; ++row) {
        if (d_parameters_.input.data) std::fill_n(d_parameters_.input[row], shape_.inputs, 0.0f);
        if (d_parameters_.state.data) std::fill_n(d_parameters_.state[row], units_, 0.0f);
      }
      return;
    }

    const Use once = Use::once(schedule_.tokens());
    const Use steps{std::max<int64_t>(schedule_.longest(), once.passes), once.rows};
    Weights& weights = own_.live;
    weights.state.refer(kernels_, team_,
                        {parameters_.state, true, shape_.first_gates() * units_, units_}, steps);
    if (two_stages_) {
      weights.candidate.refer(kernels_, team_,
                              {parameters_.state.from(2 * units_), true, units_, units_}, steps);
    }
    if (d_x_.data)
      weights.input.refer(kernels_, team_, {parameters_.input, true, width_, shape_.inputs}, once);
  }

  void chunk(Range steps, int lanes, bool first) {
    first_token_ = schedule_.first_token(steps.begin);
    const int count = int(tokens(steps));
    d_gates_ = own_.context.floats[0].rows(count, width_);
    d_state_gates_ =
        shape_.cell == Cell::kGru ? own_.context.floats[1].rows(count, width_) : d_gates_;
    const int64_t rows = schedule_.running(steps.begin, {0, schedule_.batch()});
    team_.divide(lanes, [&](int lane, Team& team) {
      Context& context = own_.lanes[lane];
      context.team = &team;
      const Range own{int(rows * lane / lanes), int(rows * (lane + 1) / lanes)};
      for (int i = 0; i < steps.size(); ++i)
        take(context, direction_ ? steps.begin + i : steps.end - 1 - i, own);
    });
    add_to_parameters(steps, count, first);
    if (d_x_.data) write_d_x(steps, count);
  }

  void take(Context& context, int step, Range all) {
    const int rows = schedule_.running(step, all);
    if (rows == 0) return;
    const int64_t token = schedule_.first_token(step) + all.begin;
    CellBackwardArgs args{
        .stage = shape_.cell == Cell::kLstm ? Stage::kLstm
                 : two_stages_              ? Stage::kGruCandidate
                                            : Stage::kGru,
        .rows = rows,
        .width = units_,
        .saved = saved_.from(token),
        .d_out = schedule_.at(call_.d_out, step).from(all.begin, direction_ * units_),
        .d_state = d_state_.from(all.begin),
        .d_memory = d_cell_.from(all.begin),
        .d_gates = d_gates_.from(token - first_token_),
        .d_state_gates = d_state_gates_.from(token - first_token_)};
    kernels_.cell_backward(args);
    if (two_stages_) {
      args.stage = Stage::kGruGates;
      args.d_out = {};
      args.d_memory = context.floats[0].rows(rows, units_);
      own_.live.candidate.apply(context, args.d_gates.from(0, 2 * units_), rows, {}, args.d_memory);
      kernels_.cell_backward(args);
    }
    if (!call_.wants_d_initial && step == (direction_ ? schedule_.longest() - 1 : 0)) return;
    own_.live.state.apply(context, args.d_state_gates, rows, args.d_state, args.d_state,
                          Activation::kNone, step % 2);
    schedule_.for_resets(call_.resets, step, direction_, all, [&](int row) {
      std::fill_n(d_state_[row], units_, 0.0f);
      if (d_cell_.data) std::fill_n(d_cell_[row], units_, 0.0f);
    });
  }

  void add_to_parameters(Range steps, int count, bool first) {
    const auto add = [&](ConstRows d_gates, int outputs, ConstRows x, int inputs, Rows total) {
      own_.matmul.run(kernels_, own_.context, {d_gates, true}, {x}, outputs, inputs, count,
                      first ? Rows{} : total, total);
    };
    const auto& [d_input, d_state, d_input_bias, d_state_bias] = d_parameters_;
    if (d_state.data) {
      const ConstRows saved = saved_.from(first_token_);
      add(d_state_gates_, shape_.first_gates() * units_, saved, units_, d_state);
      if (two_stages_) {
        add(d_gates_.from(0, 2 * units_), units_, saved.from(0, kSavedResetState * units_), units_,
            d_state.from(2 * units_));
      }
    }
    if (d_input.data) add(d_gates_, width_, inputs(steps, count), shape_.inputs, d_input);
    const int parts = team_.parts(width_ / kColumnGrain, int64_t{8} * count * width_);
    team_.split(width_, kColumnGrain, parts, [&](Range columns, int) {
      for (const auto& [gates, bias] : {std::pair(d_gates_, d_parameters_.input_bias),
                                        std::pair(d_state_gates_, d_parameters_.state_bias)}) {
        if (bias)
          kernels_.add_rows(gates.from(0, columns.begin), count, columns.size(),
                            bias + columns.begin);
      }
    });
  }

  // The chunk's rows of the input, copied only if they are not evenly spaced already.
  ConstRows inputs(Range steps, int count) {
    const ConstRows first = schedule_.at(call_.x, steps.begin);
    if (!first.index && (schedule_.packed() || steps.size() == 1 ||
                         call_.x.time_stride == schedule_.batch() * call_.x.row_stride))
      return first;
    const Rows copy = own_.context.floats[2].rows(count, shape_.inputs);
    for_tokens(steps, [&](int token, int step, int row) {
      std::copy_n(schedule_.at(call_.x, step)[row], shape_.inputs, copy[token]);
    });
    return copy;
  }

  void write_d_x(Range steps, int count) {
    Rows to = schedule_.at(d_x_, steps.begin);
    if (const int32_t* order = to.index) {
      int32_t* index = own_.context.indices[0].reserve(count);
      for_tokens(steps, [&](int token, int step, int row) {
        index[token] = (step - steps.begin) * schedule_.batch() + order[row];
      });
      to.index = index;
    }
    own_.live.input.apply(own_.context, d_gates_, count, {}, to);
  }

  template <class Visit>
  void for_tokens(Range steps, const Visit& visit) const {
    for (int step = steps.begin, token = 0; step < steps.end; ++step) {
      const int rows = schedule_.running(step, {0, schedule_.batch()});
      for (int row = 0; row < rows; ++row) visit(token++, step, row);
    }
  }

  const Kernels& kernels_;
  Team& team_;
  Workspace::Direction& own_;
  const LayerShape& shape_;
  const Parameters<const float>& parameters_;
  const Parameters<float>& d_parameters_;
  const Schedule& schedule_;
  const BackwardCall& call_;
  const int direction_, units_, width_;
  const bool two_stages_;
  const Sequence<float> d_x_;
  const ConstRows saved_;
  const Rows d_state_, d_cell_;
  // Of the chunk:
  int64_t first_token_ = 0;
  Rows d_gates_, d_state_gates_;
};

}  // namespace

void Workspace::backward(const Kernels& kernels, Team& team, const Layer& layer,
                         const Schedule& schedule, const BackwardCall& call) {
  // The directions run side by side, so each writes an input gradient of its own.
  const bool both = call.d_x && layer.shape.directions == 2;
  const int64_t size = both ? schedule.dense_rows() * layer.shape.inputs : 0;
  const Buffer<float> reverse_d_x = both ? Buffer<float>(size) : Buffer<float>();
  team.divide(layer.shape.directions, [&](int direction, Team& team) {
    Backward(kernels, team, directions_[direction], layer, schedule, call, direction,
             direction ? reverse_d_x.data() : call.d_x)();
  });
  std::transform(call.d_x, call.d_x + size, reverse_d_x.data(), call.d_x, std::plus());
}

}  // namespace fastnmt::cpu
