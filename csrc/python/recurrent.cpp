// GRU and LSTM layers, live and frozen. Every shape is checked here.
#include "kernels/cpu/runtime/recurrent.h"

#include <cmath>

#include "csrc/python/batch.h"
#include "csrc/python/layers.h"

namespace fastnmt::python {
namespace {

using namespace cpu;
using namespace py::literals;

// Layers over PyTorch's flat list of weights: for each layer and direction, the input's matrix,
// the state's, and both biases or neither.
struct Stack {
  std::vector<Layer> layers;
  std::vector<Tensor> tensors;

  Stack(std::string_view cell, const py::sequence& weights, int count, int directions) {
    const int64_t size = weights.size(), groups = int64_t{count} * directions;
    if (count < 1 || directions < 1 || directions > 2 || (size != 2 * groups && size != 4 * groups))
      fail<LayerError>("weights must hold two or four tensors for each of one or two directions");
    tensors.reserve(size);
    layers.reserve(count);
    const int each = int(size / groups);
    constexpr const char* kNames[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    for (int i = 0; i < size; ++i) tensors.emplace_back(kNames[i % each], py::object(weights[i]));
    const auto width = [&](int i) {
      const Tensor& weight = tensors[i];
      if (weight.shape.rank != 2 || weight.shape[1] == 0)
        fail<LayerError>(kNames[i], " has the shape ", weight.shape.text(), "; expected a matrix");
      return weight.size(1);
    };
    LayerShape shape{parse_cell(cell), width(0), width(1), directions};
    const int64_t outputs = shape.gates() * shape.units;
    auto next = [tensor = tensors.begin()](const Dims& dims) mutable -> const Tensor& {
      tensor->expect(dims);
      return *tensor++;
    };
    for (int i = 0; i < count; ++i, shape.inputs = directions * shape.units) {
      Layer& layer = layers.emplace_back(Layer{shape});
      for (auto& parameters : std::span(layer.live, directions)) {
        parameters.input = next({outputs, shape.inputs}).rows();
        parameters.state = next({outputs, shape.units}).rows();
        if (each == 2) continue;
        parameters.input_bias = next({outputs}).data;
        parameters.state_bias = next({outputs}).data;
      }
    }
  }
};

// Both kinds of state, for every layer and direction.
struct StateTensors {
  Tensor state, cell;

  States<float> at(const Batch& batch, int index) const {
    return {batch.state(state, index), batch.state(cell, index)};
  }
  States<const float> read(const Batch& batch, int index) const {
    const auto [h, c] = at(batch, index);
    return {h, c};
  }
  static StateTensors like(const Tensor& x, const Dims& dims, Cell cell) {
    return {x.new_empty(dims), cell == Cell::kLstm ? x.new_empty(dims) : Tensor()};
  }
};

int64_t largest_buffer(const LayerShape& shape, int64_t rows) {
  return shape.gates() * int64_t{shape.units} *
         std::max<int64_t>({shape.inputs, shape.units, rows});
}

// What to keep for the backward pass. A compiler must know its size without seeing the lengths.
enum class Save { kNothing, kTokens, kPadded };

Rows saved_rows(const Tensor& saved, int direction) {
  return saved.data ? Rows{saved.data + direction * saved.strides[0], saved.strides[1]} : Rows{};
}

// Returns the output, the last state, the last cell, and what the backward pass needs.
py::tuple run(const Kernels& kernels, std::span<const Layer> layers, Form form, py::handle input,
              py::handle h, py::handle c, py::handle lengths, py::handle batch_sizes,
              py::handle resets, int threads, Save save) {
  const LayerShape& shape = layers[0].shape;
  const Batch batch(input, shape.inputs, form, lengths, batch_sizes, resets);
  const Schedule& schedule = batch.schedule;
  const int count = int(layers.size()), directions = shape.directions;
  const int width = directions * shape.units;
  if ((save != Save::kNothing || form == Form::kCell) && count > 1)
    fail<LayerError>("expected a single layer");
  if (form == Form::kCell && directions > 1) fail<LayerError>("a cell has one direction");
  const Dims states = batch.states(count * directions, shape.units);
  const bool lstm = shape.cell == Cell::kLstm;
  const StateTensors initial{Tensor::optional(lstm ? "hx[0]" : "hx", h, states),
                             Tensor::optional("hx[1]", c, states)};
  const StateTensors final = StateTensors::like(batch.x, states, shape.cell);
  // PyTorch's output has time first in memory, whatever its shape, and programs rely on that.
  const bool swap = form == Form::kBatchFirst && batch.x.shape.rank == 3 && !batch.x.is_numpy();
  const Tensor out = form == Form::kCell ? Tensor()
                     : swap
                         ? batch.x.new_empty({schedule.steps(), schedule.batch(), width}).swapped()
                         : batch.x.new_empty(batch.tokens(width));
  const int64_t kept = save == Save::kPadded ? schedule.dense_rows() : schedule.tokens();
  const Tensor saved = save == Save::kNothing
                           ? Tensor()
                           : batch.x.new_empty({directions, kept, shape.saved_width()});

  int64_t work = 0;
  for (const Layer& layer : layers) work += layer.shape.work(schedule);
  const int64_t largest = largest_buffer(shape, 0) * !layers[0].frozen;
  compute<Workspace>(batch.x, threads, work, largest, [&](Team& team, Workspace& workspace) {
    workspace.turned = !workspace.turned;
    ForwardCall call{.x = batch.sequence(batch.x), .resets = batch.resets};
    Buffer<float> between[2];
    for (int i = 0; i < count; ++i, call.x = call.out) {
      call.out = i + 1 == count
                     ? batch.sequence(out)
                     : schedule.dense(between[i % 2].reserve(schedule.dense_rows() * width), width);
      for (int direction = 0; direction < directions; ++direction) {
        call.initial[direction] = initial.read(batch, i * directions + direction);
        call.final[direction] = final.at(batch, i * directions + direction);
        const Rows rows = call.saved[direction] = saved_rows(saved, direction);
        if (rows.data) std::fill(rows[schedule.tokens()], rows[kept], 0.0f);
      }
      workspace.forward(kernels, team, layers[i], schedule, call);
    }
  });
  return py::make_tuple(out.object(), final.state.object(), final.cell.object(), saved.object());
}

py::tuple forward(const Layers& self, std::string_view cell, const py::sequence& weights, int count,
                  int directions, int form, py::handle input, py::handle h, py::handle c,
                  py::handle lengths, py::handle batch_sizes, py::handle resets, int threads,
                  int save) {
  return run(self.kernels, Stack(cell, weights, count, directions).layers, Form(form), input, h, c,
             lengths, batch_sizes, resets, threads, Save(save));
}

// Of one layer, with time first. `wanted` and the result are in the order input, state, cell,
// weights; the result has None for what is not wanted.
py::list backward(const Layers& self, std::string_view cell, const py::sequence& weights,
                  int directions, py::handle input, py::handle lengths, py::handle batch_sizes,
                  py::handle resets, py::handle kept, py::handle d_output, py::handle d_h,
                  py::handle d_c, const std::vector<bool>& wanted, int threads) {
  const Stack stack(cell, weights, 1, directions);
  const Layer& layer = stack.layers[0];
  const LayerShape& shape = layer.shape;
  const Batch batch(input, shape.inputs, Form::kTimeFirst, lengths, batch_sizes, resets);
  const Schedule& schedule = batch.schedule;
  const Tensor saved("saved", kept);
  saved.expect({directions, std::max(saved.shape[1], schedule.tokens()), shape.saved_width()});
  if (wanted.size() != 3 + stack.tensors.size()) fail<LayerError>("wanted has the wrong length");
  const Dims states = batch.states(directions, shape.units);
  const Tensor d_out =
      Tensor::optional("d_output", d_output, batch.tokens(directions * shape.units));
  const StateTensors d_final{Tensor::optional("d_h", d_h, states),
                             Tensor::optional("d_c", d_c, states)};
  const StateTensors d_initial = StateTensors::like(batch.x, states, shape.cell);

  std::vector<Tensor> gradients{wanted[0] ? batch.x.new_empty(batch.x.shape) : Tensor(),
                                wanted[1] ? d_initial.state : Tensor(),
                                wanted[2] ? d_initial.cell : Tensor()};
  for (const Tensor& weight : stack.tensors)
    gradients.push_back(wanted[gradients.size()] ? batch.x.new_empty(weight.shape) : Tensor());
  BackwardCall call{.x = batch.sequence(batch.x),
                    .resets = batch.resets,
                    .d_out = batch.sequence(d_out),
                    .d_x = gradients[0].data,
                    .wants_d_initial = wanted[1] || wanted[2]};
  const size_t each = stack.tensors.size() / directions;
  for (int direction = 0; direction < directions; ++direction) {
    call.saved[direction] = saved_rows(saved, direction);
    call.d_final[direction] = d_final.read(batch, direction);
    call.d_initial[direction] = d_initial.at(batch, direction);
    const Tensor* own = &gradients[3 + direction * each];
    call.d_parameters[direction] = {own[0].rows(), own[1].rows(), each == 4 ? own[2].data : nullptr,
                                    each == 4 ? own[3].data : nullptr};
  }
  compute<Workspace>(batch.x, threads, 2 * shape.work(schedule),
                     largest_buffer(shape, schedule.batch()),
                     [&](Team& team, Workspace& workspace) {
                       workspace.backward(self.kernels, team, layer, schedule, call);
                     });
  py::list result;
  for (const Tensor& gradient : gradients) result.append(gradient.object());
  return result;
}

class Frozen {
 public:
  Frozen(const Layers& self, std::string_view cell, const py::sequence& weights, int count,
         int directions, int form, const std::string& precision_name)
      : kernels_(self.kernels), form_(Form(form)) {
    const Precision precision = parse_precision(precision_name);
    const Stack stack(cell, weights, count, directions);
    if (precision == Precision::kInt8) check_for_int8(stack);
    weights_.reserve(count * directions);
    for (const Layer& layer : stack.layers) {
      layers_.push_back({layer.shape, weights_.data() + weights_.size()});
      for (const auto& parameters : std::span(layer.live, directions))
        weights_.push_back(Weights::freeze(kernels_, layer.shape, parameters, precision));
    }
  }

  py::tuple forward(py::handle input, py::handle h, py::handle c, py::handle lengths,
                    py::handle batch_sizes, py::handle resets, int threads) const {
    return run(kernels_, layers_, form_, input, h, c, lengths, batch_sizes, resets, threads,
               Save::kNothing);
  }

 private:
  static void check_for_int8(const Stack& stack) {
    for (const Tensor& weight : stack.tensors) {
      if (weight.shape.rank != 2) continue;
      if (weight.shape[1] > kMostInputs)
        fail<LayerError>("int8 takes at most ", kMostInputs, " inputs, not ", weight.shape[1]);
      for (int64_t row = 0; row < weight.shape[0]; ++row) {
        const float* values = weight.rows()[row];
        if (!std::all_of(values, values + weight.shape[1],
                         [](float x) { return std::isfinite(x); }))
          fail<LayerError>("a weight is NaN or infinite, which int8 cannot hold");
      }
    }
  }

  const Kernels& kernels_;
  Form form_;
  std::vector<Weights> weights_;
  std::vector<Layer> layers_;
};

}  // namespace

void bind_recurrent(py::module_& module, py::class_<Layers>& layers) {
  module.attr("TIME_FIRST") = int(Form::kTimeFirst);
  module.attr("BATCH_FIRST") = int(Form::kBatchFirst);
  module.attr("SAVE_NOTHING") = int(Save::kNothing);
  module.attr("SAVE_TOKENS") = int(Save::kTokens);
  module.attr("SAVE_PADDED") = int(Save::kPadded);
  module.attr("CELL") = int(Form::kCell);
  layers.def("forward", forward).def("backward", backward);
  py::class_<Frozen>(module, "Frozen")
      .def(py::init<const Layers&, std::string_view, const py::sequence&, int, int, int,
                    const std::string&>())
      .def("forward", &Frozen::forward);
}

}  // namespace fastnmt::python
