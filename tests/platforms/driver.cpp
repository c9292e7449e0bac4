// Runs the operation that its first argument names, on the kernels that FASTNMT_ISA chooses. Arrays
// come on standard input and go to standard output, each after its size in bytes. It trusts its
// caller, test_arm.py, which also checks the results.
#include <cstdio>
#include <map>

#include "csrc/engine/engine.h"
#include "csrc/engine/model_file.h"
#include "csrc/engine/network.h"
#include "kernels/cpu/runtime/dispatch.h"
#include "kernels/cpu/runtime/grconv.h"
#include "kernels/cpu/runtime/machine.h"
#include "kernels/cpu/runtime/recurrent.h"

namespace {

using namespace fastnmt;
using namespace fastnmt::cpu;
using Floats = std::vector<float>;

template <class T = float>
std::vector<T> take() {
  int64_t bytes = 0;
  if (std::fread(&bytes, sizeof bytes, 1, stdin) != 1) std::abort();
  std::vector<T> values(bytes / sizeof(T));
  if (std::fread(values.data(), sizeof(T), values.size(), stdin) != values.size()) std::abort();
  return values;
}

int number() { return take<int32_t>().at(0); }
float real() { return take().at(0); }

std::string text() {
  const auto characters = take<char>();
  return {characters.begin(), characters.end()};
}

void give(const auto&... arrays) {
  const auto one = [](const auto& array) {
    const int64_t bytes = array.size() * sizeof array[0];
    std::fwrite(&bytes, sizeof bytes, 1, stdout);
    std::fwrite(array.data(), 1, bytes, stdout);
  };
  (one(arrays), ...);
}

// A product for each of several counts of first rows.
void linear(const Kernels& kernels, Context& context) {
  const Floats x = take(), bias = take(), scales = take();
  const int outputs = int(bias.size()), inputs = number();
  const Activation activation = Activation(number());
  const Matrix weight{outputs, inputs, take(), take<int8_t>(), scales};
  const Linear layer(kernels, weight, bias);
  for (const int count : take<int32_t>()) {
    Floats out(count * outputs);
    layer.run(context, {x.data(), inputs}, count, {}, activation, {out.data(), outputs});
    give(out);
  }
}

// One direction from a zero state: the output, then the gradients of the input and the parameters.
void recurrent(const Kernels& kernels, Context& context) {
  const LayerShape shape{Cell(number()), number(), number(), 1};
  const int batch = number(), inputs = shape.inputs, units = shape.units;
  const Floats x = take(), d_out = take(), given[] = {take(), take(), take(), take()};
  const Schedule schedule(int(x.size()) / inputs / batch, batch);
  const auto parameters = [&](auto& all) {
    return Parameters<std::remove_reference_t<decltype(all[0][0])>>{
        {all[0].data(), inputs}, {all[1].data(), units}, all[2].data(), all[3].data()};
  };
  const Layer layer{shape, nullptr, {parameters(given)}};
  Floats out(d_out.size()), d_x(x.size()), saved(schedule.tokens() * shape.saved_width());
  Floats state(batch * units), cell(state), d[] = {given[0], given[1], given[2], given[3]};
  const States<float> scratch{{state.data(), units},
                              {shape.cell == Cell::kLstm ? cell.data() : nullptr, units}};
  const Rows kept{saved.data(), shape.saved_width()};
  Workspace workspace;
  workspace.forward(kernels, *context.team, layer, schedule,
                    {.x = schedule.dense(x.data(), inputs),
                     .out = schedule.dense(out.data(), units),
                     .final = {scratch},
                     .saved = {kept}});
  workspace.backward(kernels, *context.team, layer, schedule,
                     {.x = schedule.dense(x.data(), inputs),
                      .saved = {kept},
                      .d_out = schedule.dense(d_out.data(), units),
                      .d_x = d_x.data(),
                      .d_initial = {scratch},
                      .d_parameters = {parameters(d)}});
  give(out, d_x, d[0], d[1], d[2], d[3]);
}

// One sentence's root, then the gradients of the leaves, the weight and the bias.
void grconv(const Kernels& kernels, Context& context) {
  const Floats leaves = take(), weight = take(), bias = take(), d_root = take();
  const int width = int(d_root.size()), length = int(leaves.size()) / width;
  const int merges = length * (length - 1) / 2;
  const Range sentence[] = {{0, length}};
  Floats gates(3 * merges), nodes((length + merges) * width), news(merges * width);
  Floats root(width), d_leaves(leaves.size()), d_weight(weight.size()), d_bias(bias.size());
  const ConstRows matrix{weight.data(), 2 * width};
  GrConv forward;
  forward.refer(kernels, *context.team, matrix, bias.data(), width, false, sentence);
  forward.run(context, {leaves.data(), width}, sentence, {root.data(), width},
              {gates.data(), nodes.data(), news.data()});
  GrConvBackward().run(kernels, context,
                       {.weight = matrix,
                        .width = width,
                        .sentences = sentence,
                        .kept = {gates.data(), nodes.data(), news.data()},
                        .d_roots = {d_root.data(), width},
                        .d_leaves = d_leaves.data(),
                        .d_weight = {d_weight.data(), 2 * width},
                        .d_bias = d_bias.data()});
  give(root, d_leaves, d_weight, d_bias);
}

void cross_entropy(const Kernels& kernels, Context&) {
  Floats logits = take();
  const int wanted = number();
  const Floats loss{kernels.cross_entropy(logits.data(), int(logits.size()), wanted, real())};
  give(loss, logits);
}

void additive_backward(const Kernels& kernels, Context&) {
  const Floats query = take(), keys = take(), vector = take(), d_scores = take();
  const int width = int(query.size());
  Floats d_query(width), d_keys(keys.size()), d_vector(width);
  kernels.additive_backward({query.data(),
                             vector.data(),
                             d_scores.data(),
                             {keys.data(), width},
                             int(d_scores.size()),
                             width,
                             d_query.data(),
                             {d_keys.data(), width},
                             d_vector.data()});
  give(d_query, d_keys, d_vector);
}

// For each source, the best hypothesis's tokens and its log-probability.
void search(const Kernels&, Context&) {
  ModelFile file(text());
  const Engine engine(file, {.threads = 2});
  const SearchOptions options{.beam_size = number(), .max_length = number()};
  std::vector<Request> requests(number());
  for (Request& request : requests) request.sources = {take<int32_t>()};
  for (const auto& found : engine.search(requests, options).hypotheses)
    give(found[0].tokens, Floats{float(found[0].log_prob)});
}

void stream(const Kernels&, Context&) {
  ModelFile file(text());
  const Network network(file);
  const int frames = number(), streams = number();
  Floats y(frames * streams * network.outputs()), state(network.state_bytes(streams) / 4 + 1);
  network.reset(state.data(), streams);
  network.run(state.data(), streams, take().data(), frames, y.data());
  give(y);
}

void sets(const Kernels&, Context&) {
  for (const Kernels* set : runnable_kernels()) give(std::string(set->name));
}

}  // namespace

int main(int, char** arguments) {
  const std::map<std::string, void (*)(const Kernels&, Context&)> operations{
      {"linear", linear},
      {"recurrent", recurrent},
      {"grconv", grconv},
      {"cross_entropy", cross_entropy},
      {"additive_backward", additive_backward},
      {"search", search},
      {"stream", stream},
      {"sets", sets}};
  Team::with(2, Threads::kOwn, [&](Team& team) {
    Context context{&team};
    operations.at(arguments[1])(choose_kernels(), context);
  });
  volatile float tiny = 1e-30f;
  if (tiny * 1e-10f == 0) throw std::logic_error("denormals are still flushed");
}
