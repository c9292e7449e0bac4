// The kernels of a translator's training pass. fastnmt/ops/cpu_training.py is their autograd.
#include <limits>
#include <numeric>

#include "csrc/python/host.h"
#include "csrc/python/weight.h"

namespace fastnmt::python {
namespace {

using namespace cpu;

Rows sentence_of(const Tensor& x, int sentence) {
  return {x.data + sentence * x.strides[0], x.strides[1]};
}

// A row for each sentence, which reads `lengths` of its tokens, or all of them for None.
std::vector<Reading> readings_of(const Tensor& memory, py::handle lengths) {
  std::vector<int64_t> counts(memory.size(0), memory.size(1));
  if (!lengths.is_none()) counts = read_integers("lengths", lengths);
  if (std::ssize(counts) != memory.size(0)) fail<LayerError>("lengths needs one for each sentence");
  std::vector<Reading> readings;
  for (int i = 0; i < memory.size(0); ++i) {
    if (counts[i] < 1 || counts[i] > memory.size(1)) fail<LayerError>("a length is out of range");
    readings.push_back({{i, i + 1}, int(counts[i]), sentence_of(memory, i)});
  }
  return readings;
}

struct Training : Host {
  // Of y = x weight^T + bias, written to `d_weight` and the optional `d_bias`, or added to them.
  void gradients(py::handle d_y_, py::handle x_, py::handle d_weight_, py::handle d_bias_,
                 bool add) const {
    const Tensor d_y = with_rank("d_y", d_y_, 2), x = with_rank("x", x_, 2);
    const int rows = d_y.size(0), outputs = d_y.size(1), inputs = x.size(1);
    x.expect({rows, inputs});
    const Tensor d_weight = in_place("d_weight", d_weight_, {outputs, inputs});
    const Tensor d_bias = in_place("d_bias", d_bias_, {outputs});
    if (!d_weight.data) fail<LayerError>("d_weight is missing");
    run(x, int64_t{rows} * outputs * inputs, [&](Context& context, Matmul& matmul) {
      matmul.run(kernels, context, {d_y.rows(), true}, {x.rows()}, outputs, inputs, rows,
                 add ? d_weight.rows() : Rows{}, d_weight.rows(), bf16);
      if (!d_bias.data) return;
      if (!add) std::fill_n(d_bias.data, outputs, 0.0f);
      const int parts = context.team->parts(outputs / kColumnGrain, kPassCost * rows * outputs);
      context.team->split(outputs, kColumnGrain, parts, [&](Range own, int) {
        kernels.add_rows(d_y.rows().from(0, own.begin), rows, own.size(), d_bias.data + own.begin);
      });
    });
  }

  // The summed loss. The logits become their gradient.
  double cross_entropy(py::handle logits_, py::handle wanted_, float smoothing) const {
    const Tensor logits = in_place("logits", logits_, with_rank("logits", logits_, 2).shape);
    const int rows = logits.size(0), size = logits.size(1);
    const std::vector<int64_t> wanted = read_integers("wanted", wanted_);
    const auto is_id = [&](int64_t id) { return id >= 0 && id < size; };
    if (std::ssize(wanted) != rows || !std::all_of(wanted.begin(), wanted.end(), is_id))
      fail<LayerError>("each row needs a wanted id from 0 to ", size - 1);
    std::vector<float> losses(rows);
    for_rows(logits, rows, kPassCost * size, [&](int row, int) {
      losses[row] = kernels.cross_entropy(logits.rows()[row], size, int(wanted[row]), smoothing);
    });
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  }

  py::object dropout(py::handle x_, float share, uint64_t seed) const {
    if (!(share >= 0 && share < 1)) fail<LayerError>("the share is ", share);
    const Tensor x = with_rank("x", x_, 2), out = x.new_empty(x.shape);
    const int width = x.size(1);
    for_rows(x, x.size(0), kPassCost * width, [&](int row, int) {
      uint64_t bits = (seed + row) * 0x9E3779B97F4A7C15u;
      bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93u;
      kernels.dropout(x.rows()[row], width, share, uint32_t(bits >> 32), out.rows()[row]);
    });
    return out.object();
  }

  // Given the gradient of its result, it returns that of `x` instead.
  py::object gelu(py::handle x_, py::handle d_y_) const {
    const Tensor x = with_rank("x", x_, 2), out = x.new_empty(x.shape);
    const Tensor d_y = Tensor::optional("d_y", d_y_, x.shape);
    const int width = x.size(1);
    for_rows(x, x.size(0), kPassCost * width, [&](int row, int) {
      kernels.curve(d_y.data ? Curve::kGeluBackward : Curve::kGelu, d_y.rows().from(row).data,
                    x.rows()[row], width, out.rows()[row]);
    });
    return out.object();
  }

  // (sentences, time), with -inf past each length. Additive, if there is a vector.
  py::object scores(py::handle query_, py::handle keys_, py::handle lengths,
                    py::handle vector_) const {
    const Tensor keys = with_rank("keys", keys_, 3);
    const int rows = keys.size(0), time = keys.size(1), width = keys.size(2);
    const Tensor query("query", query_, {rows, width}), out = query.new_empty({rows, time});
    const Tensor vector = Tensor::optional("vector", vector_, {width});
    const std::vector<Reading> readings = readings_of(keys, lengths);
    std::fill_n(out.data, int64_t{rows} * time, -std::numeric_limits<float>::infinity());
    run(query, kPassCost * rows * time * width, [&](Context& context) {
      attention_scores(kernels, context, query.rows(), readings, vector.data, width, out.rows());
    });
    return out.object();
  }

  py::object weighted_sum(py::handle weights_, py::handle values_) const {
    const Tensor values = with_rank("values", values_, 3);
    const int rows = values.size(0), time = values.size(1), width = values.size(2);
    const Tensor weights("weights", weights_, {rows, time}), out = weights.new_empty({rows, width});
    for_rows(values, rows, kPassCost * time * width, [&](int row, int) {
      kernels.weighted_sum(
          {weights.rows(), sentence_of(values, row), row, 1, time, width, out.rows()});
    });
    return out.object();
  }

  // Returns the query's gradient, and adds to `d_keys` and to each sentence's row of `d_vectors`.
  py::object additive_backward(py::handle query_, py::handle keys_, py::handle lengths,
                               py::handle vector_, py::handle d_scores_, py::handle d_keys_,
                               py::handle d_vectors_) const {
    const Tensor keys = with_rank("keys", keys_, 3);
    const int rows = keys.size(0), time = keys.size(1), width = keys.size(2);
    const Tensor query("query", query_, {rows, width}), vector("vector", vector_, {width});
    const Tensor d_scores("d_scores", d_scores_, {rows, time});
    const Tensor d_keys = in_place("d_keys", d_keys_, keys.shape);
    const Tensor d_vectors = in_place("d_vectors", d_vectors_, query.shape);
    if (!d_keys.data || !d_vectors.data) fail<LayerError>("a gradient is missing");
    const Tensor d_query = query.new_empty(query.shape);
    const std::vector<Reading> readings = readings_of(keys, lengths);
    for_rows(keys, rows, kPassCost * time * width, [&](int row, int) {
      kernels.additive_backward({query.rows()[row], vector.data, d_scores.rows()[row],
                                 readings[row].memory, readings[row].tokens, width,
                                 d_query.rows()[row], sentence_of(d_keys, row),
                                 d_vectors.rows()[row]});
    });
    return d_query.object();
  }
};

// x weight^T + bias, or x weight if `transposed`, packed once for all of a pass's products.
class Product {
 public:
  Product(const Training& training, py::handle weight, py::handle bias, bool transposed)
      : training_(training),
        packed_(training.pack(weight, bias, transposed)),
        inputs_(packed_.inputs()),
        outputs_(packed_.units()) {}

  py::object operator()(py::handle x_, py::handle addend_, Activation activation) const {
    const Tensor x = with_rank("x", x_, 2);
    const int rows = x.size(0);
    x.expect({rows, inputs_});
    const Tensor addend = Tensor::optional("addend", addend_, {rows, outputs_});
    const Tensor out = x.new_empty({rows, outputs_});
    training_.run(x, int64_t{std::max(rows, kFewRows)} * inputs_ * outputs_, [&](Context& context) {
      packed_.apply(context, x.rows(), rows, addend.rows(), out.rows(), activation);
    });
    return out.object();
  }

 private:
  const Training training_;
  const Packed packed_;
  const int inputs_, outputs_;
};

class TrainedCell {
 public:
  TrainedCell(const Training& training, std::string_view kind, py::handle weight_, py::handle bias_)
      : training_(training), kind_(parse_cell(kind)) {
    const Tensor weight = with_rank("weight", weight_, 2);
    units_ = weight.size(1), width_ = gates_of(kind_) * units_;
    state_size_ = kind_ == Cell::kLstm ? 2 * units_ : units_;
    weight.expect({width_, units_});
    const Tensor bias = Tensor::optional("bias", bias_, {width_});
    training.run(weight, kPassCost * width_ * units_, [&](Context& context) {
      Team& team = *context.team;
      forward_.emplace(training.kernels, team, weight.rows(), bias.data, units_, kind_,
                       training.bf16);
      backward_.emplace(training.kernels, team, weight.rows(), units_, kind_, training.bf16);
    });
  }

  // The new state, and what `backward` needs.
  py::tuple forward(py::handle gates_, py::handle state_) const {
    const Tensor gates = with_rank("gates", gates_, 2);
    const int rows = gates.size(0);
    gates.expect({rows, width_});
    const Tensor state("state", state_, {rows, state_size_}), out = gates.new_empty(state.shape);
    const Tensor saved = gates.new_empty({rows, saved_slots(kind_) * units_});
    training_.run(gates, int64_t{rows} * width_ * units_, [&](Context& context) {
      forward_->step(context, gates.rows(), {state.rows(), rows}, rows, out.rows(), saved.rows());
    });
    return py::make_tuple(out.object(), saved.object());
  }

  // The gradients of the gates, of the state, and of the state's product.
  py::tuple backward(py::handle saved_, py::handle d_out_) const {
    const Tensor saved = with_rank("saved", saved_, 2);
    const int rows = saved.size(0);
    saved.expect({rows, saved_slots(kind_) * units_});
    const Tensor d_out("d_out", d_out_, {rows, state_size_});
    const Tensor d_state = saved.new_empty(d_out.shape), d_gates = saved.new_empty({rows, width_});
    const Tensor d_product = kind_ == Cell::kGru ? saved.new_empty(d_gates.shape) : d_gates;
    training_.run(saved, int64_t{rows} * width_ * units_, [&](Context& context) {
      backward_->step(context, saved.rows(), d_out.rows(), rows, d_state.rows(), d_gates.rows(),
                      d_product.rows());
    });
    return py::make_tuple(d_gates.object(), d_state.object(), d_product.object());
  }

 private:
  const Training training_;
  const Cell kind_;
  int units_, width_, state_size_;
  std::optional<CellLayer> forward_;
  std::optional<CellBackward> backward_;
};

// The gain is measured only on AMD's processors. Intel's have two float units for it to beat.
bool has_fast_bf16(const Layers& layers) {
#if defined(__x86_64__)
  return layers.kernels.has_bf16() && __builtin_cpu_is("amd");
#else
  return layers.kernels.has_bf16();
#endif
}

}  // namespace

Tensor with_rank(const char* name, py::handle object, int rank) {
  Tensor x(name, object);
  if (x.shape.rank != rank || !std::all_of(x.shape.sizes, x.shape.sizes + rank, std::identity()))
    fail<LayerError>(name, " has the shape ", x.shape.text(), "; expected ", rank, " full axes");
  return x;
}

Tensor in_place(const char* name, py::handle object, const Dims& expected) {
  Tensor x = Tensor::optional(name, object, expected);
  if (!x.object().is(object)) fail<LayerError>(name, " must be contiguous");
  return x;
}

Packed Host::pack(py::handle weight_, py::handle bias_, bool transposed) const {
  if (py::isinstance<Weight>(weight_)) {
    const Weight& stored = weight_.cast<const Weight&>();
    if (stored.matrix.columns > kMostInputs)
      fail<LayerError>("a weight has ", stored.matrix.columns, " inputs; the limit is ",
                       kMostInputs);
    return {kernels, stored.matrix, stored.bias, {0, stored.matrix.rows}};
  }
  const Tensor weight = with_rank("weight", weight_, 2);
  const int inputs = weight.size(!transposed), outputs = weight.size(transposed);
  const Tensor bias = Tensor::optional("bias", bias_, {outputs});
  Packed packed;
  run(weight, kPassCost * inputs * outputs, [&](Context& context) {
    packed.refer(kernels, *context.team, {weight.rows(), transposed, inputs, outputs, 1, bias.data},
                 Use::often(bf16));
  });
  return packed;
}

void bind_training(py::module_& module) {
  py::class_<Product>(module, "Product")
      .def("__call__", &Product::operator(), py::arg("x"), py::arg("addend") = py::none(),
           py::arg("activation") = Activation::kNone);
  py::class_<TrainedCell>(module, "TrainedCell")
      .def("forward", &TrainedCell::forward)
      .def("backward", &TrainedCell::backward);
  py::class_<Host>(module, "Host").def("attend", attend);
  py::class_<Training, Host>(module, "Training")
      .def(py::init([](const Layers& layers, int threads, bool bf16, bool own_threads) {
             return Training{{layers.kernels, threads, bf16, own_threads}};
           }),
           py::arg("layers"), py::arg("threads"), py::arg("bf16"), py::arg("own_threads") = false)
      .def_static("has_fast_bf16", has_fast_bf16)
      .def("product",
           [](const Training& training, py::handle weight, py::handle bias, bool transposed) {
             return std::make_unique<Product>(training, weight, bias, transposed);
           })
      .def("cell",
           [](const Training& training, std::string_view kind, py::handle weight, py::handle bias) {
             return std::make_unique<TrainedCell>(training, kind, weight, bias);
           })
      .def("gradients", &Training::gradients)
      .def("cross_entropy", &Training::cross_entropy)
      .def("dropout", &Training::dropout)
      .def("gelu", &Training::gelu, py::arg("x"), py::arg("d_y") = py::none())
      .def("scores", &Training::scores)
      .def("weighted_sum", &Training::weighted_sum)
      .def("additive_backward", &Training::additive_backward);
}

}  // namespace fastnmt::python
