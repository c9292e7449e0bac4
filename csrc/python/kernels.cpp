// The CPU kernels on NumPy arrays, one call each. These pack their weights on every call: they are
// for checking the kernels against their references, and for export and the benchmarks.
#include <chrono>

#include "csrc/python/weight.h"
#include "kernels/cpu/runtime/dispatch.h"
#include "kernels/cpu/runtime/grconv.h"
#include "kernels/cpu/runtime/layers.h"
#include "kernels/cpu/runtime/machine.h"
#include "kernels/cpu/runtime/select.h"

namespace fastnmt::python {
namespace {

using namespace cpu;
using namespace py::literals;

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Floats = Array<float>;
using Lengths = std::vector<int>;

// A size of -1 accepts any above zero.
void check(const char* name, const py::array& array, std::vector<py::ssize_t> shape) {
  const auto fits = [](py::ssize_t wanted, py::ssize_t size) {
    return wanted == size || (wanted < 0 && size > 0);
  };
  if (!std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(), fits))
    fail<InputError>(name, " has the wrong shape: ", std::string(py::str(array.attr("shape"))));
}

ConstRows rows_of(const char* name, const Floats& x, py::ssize_t rows, py::ssize_t width) {
  check(name, x, {rows, width});
  return {x.data(), x.shape(1)};
}

Rows rows_of(Floats& x) { return {x.mutable_data(), x.shape(1)}; }

template <class T>
std::vector<T> copy_of(const Array<T>& x) {
  return {x.data(), x.data() + x.size()};
}

Matrix matrix_of(const Floats& weight) {
  check("weight", weight, {-1, -1});
  return {int(weight.shape(0)), int(weight.shape(1)), copy_of(weight), {}, {}};
}

std::vector<Range> sentences_of(const Lengths& lengths) {
  std::vector<Range> sentences;
  for (const int length : lengths) {
    if (length < 1 || length > 1 << 16) fail<InputError>("a length is ", length);
    const int begin = sentences.empty() ? 0 : sentences.back().end;
    sentences.push_back({begin, begin + length});
  }
  if (sentences.empty()) fail<InputError>("lengths is empty");
  return sentences;
}

class Runner {
 public:
  Runner(const std::string& isa, int threads) : kernels_(choose_kernels(isa)), threads_(threads) {}

  Floats linear(const Floats& x, const Weight& weight, const std::optional<Floats>& addend,
                Activation activation) const {
    const ConstRows in = rows_of("x", x, -1, weight.matrix.columns);
    const int rows = int(x.shape(0)), width = weight.matrix.rows;
    Floats out({rows, width});
    Linear(kernels_, weight.matrix, weight.bias)
        .run(Call(threads_).context, in, rows,
             addend ? rows_of("addend", *addend, rows, width) : ConstRows{}, activation,
             rows_of(out));
    return out;
  }

  Floats gru_cell(const Floats& gates, const Floats& state, const Weight& weight,
                  bool reset_after) const {
    const int width = weight.matrix.columns;
    weight.expect(3 * width, width);
    const ConstRows in = rows_of("gates", gates, -1, 3 * width);
    const int rows = int(gates.shape(0));
    Floats out({rows, width});
    CellLayer(kernels_, weight.matrix, weight.bias, gru_kind(reset_after))
        .step(Call(threads_).context, in, {rows_of("state", state, rows, width), rows}, rows,
              rows_of(out));
    return out;
  }

  Floats gru(const Floats& gates, const Lengths& lengths, const Weight& weight, bool reset_after,
             bool reverse) const {
    const int width = weight.matrix.columns;
    weight.expect(3 * width, width);
    const auto sentences = sentences_of(lengths);
    const ConstRows in = rows_of("gates", gates, sentences.back().end, 3 * width);
    Floats out({sentences.back().end, width});
    CellLayer(kernels_, weight.matrix, weight.bias, gru_kind(reset_after))
        .run(Call(threads_).context, in, sentences, reverse, rows_of(out));
    return out;
  }

  Floats grconv(const Floats& x, const Lengths& lengths, const Weight& weight, bool hard) const {
    const int width = weight.matrix.columns / 2;
    weight.expect(width + 3, 2 * width);
    const auto sentences = sentences_of(lengths);
    const ConstRows in = rows_of("x", x, sentences.back().end, width);
    Floats out({int(lengths.size()), width});
    GrConv(kernels_, weight.matrix, weight.bias, hard)
        .run(Call(threads_).context, in, sentences, rows_of(out));
    return out;
  }

  // The weights and the weighted sum, for rows of one sentence.
  std::pair<Floats, Floats> attention(const Floats& query, const Floats& keys, const Floats& vector,
                                      const Floats& values) const {
    check("vector", vector, {-1});
    const ConstRows queries = rows_of("query", query, -1, vector.size());
    const ConstRows key_rows = rows_of("keys", keys, -1, vector.size());
    const int rows = int(query.shape(0)), tokens = int(keys.shape(0));
    const Reading of_keys{{0, rows}, tokens, key_rows};
    const Reading of_values{{0, rows}, tokens, rows_of("values", values, tokens, -1)};
    Floats weights({rows, tokens}), sums({rows, int(values.shape(1))});
    Call call(threads_);
    attention_scores(kernels_, call.context, queries, {&of_keys, 1}, vector.data(),
                     int(vector.size()), rows_of(weights));
    for (int row = 0; row < rows; ++row) kernels_.softmax(rows_of(weights)[row], tokens);
    weighted_sum(kernels_, call.context, rows_of(weights), {&of_values, 1}, int(values.shape(1)),
                 rows_of(sums));
    return {weights, sums};
  }

  // Each row's (id, log-probability) pairs.
  auto select(const Floats& x, const Weight& weight, int k, const std::vector<int32_t>& banned,
              const std::vector<int32_t>& forced) const {
    const ConstRows in = rows_of("x", x, forced.size(), weight.matrix.columns);
    const auto within = [&](const auto& ids, int least) {
      return std::all_of(ids.begin(), ids.end(),
                         [&](int id) { return id >= least && id < weight.matrix.rows; });
    };
    if (k < 1 || !within(banned, 0) || !within(forced, -1))
      fail<InputError>("k, a banned id or a forced id is out of range");
    Selection selection;
    const Selector layer(kernels_, weight.matrix, weight.bias, banned);
    const Output output{&layer, in};
    cpu::select(Call(threads_).context, {&output, 1}, {k, forced}, selection);
    std::vector<std::vector<std::pair<int, float>>> rows(forced.size());
    for (size_t row = 0; row < rows.size(); ++row)
      for (const auto [value, id] : selection.of(int(row))) rows[row].emplace_back(id, value);
    return rows;
  }

  const char* isa() const { return kernels_.name; }

  // Multiply-adds a second of one thread that never waits for memory.
  double peak(const std::string& precision) const {
    const bool int8 = parse_precision(precision) == Precision::kInt8;
    const auto start = std::chrono::steady_clock::now();
    const double work = double(kernels_.spin(int8, 2'000'000));
    return work / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  struct Call {
    explicit Call(int threads) : team(threads) { owned.team = &team; }
    FlushDenormals flush;
    Team team;
    Context owned;
    Context& context = owned;  // An lvalue even in a temporary Call.
  };

  const Kernels& kernels_;
  int threads_;
};

std::pair<Array<int8_t>, Floats> quantize(const Floats& weight) {
  Matrix matrix = matrix_of(weight);
  matrix.convert(Precision::kInt8);
  return {Array<int8_t>({matrix.rows, matrix.columns}, matrix.integers.data()),
          Floats(matrix.rows, matrix.scales.data())};
}

}  // namespace

Weight::Weight(const py::array& weight, const Floats& bias, const std::optional<Floats>& scales)
    : bias(copy_of(bias)) {
  check("weight", weight, {-1, -1});
  check("bias", bias, {weight.shape(0)});
  if (!scales) {
    matrix = matrix_of(weight);
    return;
  }
  check("scales", *scales, {weight.shape(0)});
  matrix = {int(weight.shape(0)),
            int(weight.shape(1)),
            {},
            copy_of(Array<int8_t>(weight)),
            copy_of(*scales)};
}

void Weight::expect(int rows, int columns) const {
  if (matrix.rows != rows || matrix.columns != columns)
    fail<InputError>("weight should have the shape (", rows, ", ", columns, ")");
}

void bind_kernels(py::module_& module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* set : runnable_kernels()) names.emplace_back(set->name);
    return names;
  });
  module.def("usable_cores", usable_cores);
  module.def("quantize", quantize, "weight"_a);

  py::enum_<Activation>(module, "Activation")
      .value("none", Activation::kNone)
      .value("tanh", Activation::kTanh)
      .value("relu", Activation::kRelu)
      .value("sigmoid", Activation::kSigmoid);
  py::class_<Weight>(module, "Weight")
      .def(py::init<const py::array&, const Floats&, const std::optional<Floats>&>(), "weight"_a,
           "bias"_a, "scales"_a = py::none());
  py::class_<Runner>(module, "Kernels")
      .def(py::init<const std::string&, int>(), "isa"_a = "", "threads"_a = 1)
      .def_property_readonly("isa", &Runner::isa)
      .def("linear", &Runner::linear, "x"_a, "weight"_a, "addend"_a = py::none(),
           "activation"_a = Activation::kNone)
      .def("gru_cell", &Runner::gru_cell, "gates"_a, "state"_a, "weight"_a, "reset_after"_a)
      .def("gru", &Runner::gru, "gates"_a, "lengths"_a, "weight"_a, "reset_after"_a, "reverse"_a)
      .def("grconv", &Runner::grconv, "x"_a, "lengths"_a, "weight"_a, "hard"_a)
      .def("attention", &Runner::attention, "query"_a, "keys"_a, "vector"_a, "values"_a)
      .def("select", &Runner::select, "x"_a, "weight"_a, "k"_a, "banned"_a, "forced"_a)
      .def("peak", &Runner::peak, "precision"_a);
}

}  // namespace fastnmt::python
