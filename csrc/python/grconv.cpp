// The live grConv pyramid, on leaves without padding. Every shape is checked here.
#include "kernels/cpu/runtime/grconv.h"

#include "csrc/python/layers.h"

namespace fastnmt::python {
namespace {

using namespace cpu;

struct Scratch {
  Context context;
  GrConv forward;
  GrConvBackward backward;
};

struct Problem {
  Tensor weight;
  int width;
  std::vector<Range> sentences;
  int64_t leaves = 0, merges = 0;

  Problem(py::handle matrix, py::handle lengths) : weight("weight", matrix) {
    if (weight.shape.rank != 2 || weight.shape[0] < 4 ||
        weight.shape[1] != 2 * (weight.shape[0] - 3))
      fail<LayerError>("weight has the shape ", weight.shape.text(), "; expected (D + 3, 2 D)");
    width = weight.size(1) / 2;
    constexpr int64_t kMostNodes = std::numeric_limits<int32_t>::max() - 1024;
    for (const int64_t length : read_integers("lengths", lengths)) {
      if (length < 0) fail<LayerError>("lengths holds ", length);
      if (length > kMostNodes || leaves + merges + length * (length + 1) / 2 > kMostNodes)
        fail<LayerError>("these lengths make a pyramid of more than ", kMostNodes, " nodes");
      sentences.push_back({int(leaves), int(leaves + length)});
      leaves += length;
      merges += length * (length - 1) / 2;
    }
  }

  template <class Body>
  void run(int threads, const Body& body) const {
    const int64_t size = weight.shape[0] * weight.shape[1];
    compute<Scratch>(weight, threads, merges * size, std::max(size, leaves * width),
                     [&](Team& team, Scratch& scratch) {
                       scratch.context.team = &team;
                       body(scratch);
                     });
  }
};

// Returns the roots, the merges' soft gates, and the nodes and new values if it should `save`.
py::tuple forward(const Layers& self, py::handle input, py::handle lengths, py::handle weight,
                  py::handle bias_vector, bool hard, bool save, int threads) {
  const Problem problem(weight, lengths);
  const int64_t width = problem.width, merges = problem.merges;
  const Tensor leaves("leaves", input, {problem.leaves, width}),
      bias("bias", bias_vector, {width + 3});
  const Tensor roots = leaves.new_empty({std::ssize(problem.sentences), width});
  const Tensor gates = leaves.new_empty({merges, 3});
  const Tensor nodes = save ? leaves.new_empty({problem.leaves + merges, width}) : Tensor();
  const Tensor news = save ? leaves.new_empty({merges, width}) : Tensor();
  problem.run(threads, [&](Scratch& scratch) {
    scratch.forward.refer(self.kernels, *scratch.context.team, problem.weight.rows(), bias.data,
                          problem.width, hard, problem.sentences);
    scratch.forward.run(scratch.context, leaves.rows(), problem.sentences, roots.rows(),
                        {gates.data, nodes.data, news.data});
  });
  return py::make_tuple(roots.object(), gates.object(), nodes.object(), news.object());
}

// Returns the gradients of the leaves, the weight and the bias.
py::tuple backward(const Layers& self, py::handle lengths, py::handle weight, bool hard,
                   py::handle kept_gates, py::handle kept_nodes, py::handle kept_news,
                   py::handle of_roots, py::handle of_gates, int threads) {
  const Problem problem(weight, lengths);
  const int64_t width = problem.width, merges = problem.merges;
  const Tensor gates("gates", kept_gates, {merges, 3}), news("news", kept_news, {merges, width});
  const Tensor nodes("nodes", kept_nodes, {problem.leaves + merges, width});
  if (!gates.dense() || !nodes.dense() || !news.dense())
    fail<LayerError>("gates, nodes and news must be contiguous");
  const Tensor d_roots =
      Tensor::optional("d_roots", of_roots, {std::ssize(problem.sentences), width});
  const Tensor d_gates = Tensor::optional("d_gates", of_gates, gates.shape);
  const Tensor d_leaves = nodes.new_empty({problem.leaves, width});
  const Tensor d_weight = nodes.new_empty(problem.weight.shape),
               d_bias = nodes.new_empty({width + 3});
  problem.run(threads, [&](Scratch& scratch) {
    scratch.backward.run(self.kernels, scratch.context,
                         {.weight = problem.weight.rows(),
                          .width = problem.width,
                          .hard = hard,
                          .sentences = problem.sentences,
                          .kept = {gates.data, nodes.data, news.data},
                          .d_roots = d_roots.rows(),
                          .d_gates = d_gates.rows(),
                          .d_leaves = d_leaves.data,
                          .d_weight = d_weight.rows(),
                          .d_bias = d_bias.data});
  });
  return py::make_tuple(d_leaves.object(), d_weight.object(), d_bias.object());
}

}  // namespace

void bind_grconv(py::class_<Layers>& layers) {
  layers.def("grconv", forward).def("grconv_backward", backward);
}

}  // namespace fastnmt::python
