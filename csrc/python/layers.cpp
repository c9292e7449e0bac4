#include "csrc/python/layers.h"

#include "kernels/cpu/runtime/dispatch.h"
#include "kernels/cpu/runtime/matmul.h"

namespace fastnmt::python {
namespace {

using namespace cpu;
using namespace py::literals;

py::object matmul(const Layers& layers, py::handle left, py::handle right, bool transpose_a,
                  bool transpose_b, int threads) {
  const Tensor a("a", left), b("b", right);
  if (a.shape.rank != 2 || b.shape.rank != 2 || a.shape[!transpose_a] != b.shape[transpose_b] ||
      a.shape[!transpose_a] == 0)
    fail<LayerError>("a ", a.shape.text(), " and b ", b.shape.text(), " cannot be multiplied");
  const int m = a.size(transpose_a), k = a.size(!transpose_a), n = b.size(!transpose_b);
  const Tensor out = a.new_empty({m, n});
  using Scratch = std::pair<Context, Matmul>;
  compute<Scratch>(a, threads, int64_t{m} * n * k, 0, [&](Team& team, Scratch& scratch) {
    scratch.first.team = &team;
    scratch.second.run(layers.kernels, scratch.first, {a.rows(), transpose_a},
                       {b.rows(), transpose_b}, m, n, k, {}, out.rows());
  });
  return out.object();
}

}  // namespace

Cell parse_cell(std::string_view name) {
  if (name == "gru") return Cell::kGru;
  if (name == "gru_reset_before") return Cell::kGruResetBefore;
  if (name == "lstm") return Cell::kLstm;
  fail<LayerError>("cell is '", name, "'; expected gru, gru_reset_before or lstm");
}

void bind_layers(py::module_& module) {
  py::class_<Layers> layers(module, "Layers");
  layers.def(py::init([](const std::string& isa) { return Layers{choose_kernels(isa)}; }),
             "isa"_a = "");
  layers.def("matmul", matmul, "a"_a, "b"_a, "transpose_a"_a = false, "transpose_b"_a = false,
             "threads"_a = 1);
  bind_recurrent(module, layers);
  bind_grconv(layers);
  bind_training(module);
}

}  // namespace fastnmt::python
