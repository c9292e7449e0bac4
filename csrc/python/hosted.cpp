// A back end for a network that runs in Python. Its output layer and the choice of tokens run here.
// `Session` in fastnmt/_native.pyi is what it calls.
#include "csrc/engine/engine.h"
#include "csrc/python/host.h"

namespace fastnmt::python {
namespace {

using namespace py::literals;

Integers array_of(const std::vector<int32_t>& x) { return Integers(x.size(), x.data()); }

// Only Python holds engines, so it is destroyed with the GIL held.
class HostedModel final : public LoadedModel {
 public:
  HostedModel(Program program, std::string device, std::string precision, const Host& host,
              py::object open, cpu::Packed output, Capacity capacity)
      : LoadedModel(std::move(program), std::move(device), std::move(precision)),
        host(host),
        open(std::move(open)),
        selector(std::move(output), this->program.suppressed),
        capacity(capacity) {}

  const char* isa() const override { return host.kernels.name; }
  std::unique_ptr<Runner> runner(std::span<const LoadedModel* const> members, int) const override;

  const Host host;
  const py::object open;
  const cpu::Selector selector;
  const Capacity capacity;
};

using Models = std::vector<const HostedModel*>;

// Everything here needs the GIL.
class HostedBackend final : public Backend {
 public:
  explicit HostedBackend(const Models& models) : models_(models) {
    for (const HostedModel* model : models) sessions_.push_back(model->open());
  }

  Capacity capacity() const override { return models_[0]->capacity; }

  void encode(int member, std::span<const Source> sources) override {
    std::vector<int32_t> slots;
    std::vector<Tokens> tokens;
    for (const Source& source : sources) {
      slots.push_back(source.slot);
      tokens.emplace_back(source.tokens.begin(), source.tokens.end());
    }
    report_released();
    sessions_[member].attr("encode")(array_of(slots), tokens);
  }

  // It is called while exceptions pass, so Python hears of it later.
  void release(int slot) override { released_.push_back(slot); }

  const Selection& advance(const Step& step) override {
    report_released();
    std::vector<int32_t> slots;
    for (const auto& [slot, rows] : step.sentences) slots.resize(rows.end, slot);
    const int64_t rows = std::ssize(slots);
    std::vector<Tensor> states;
    std::vector<cpu::Output> outputs;
    int64_t work = 0;
    for (size_t i = 0; i < models_.size(); ++i) {
      const cpu::Selector& layer = models_[i]->selector;
      const py::object state = sessions_[i].attr("advance")(array_of(slots), array_of(step.parents),
                                                            array_of(step.tokens));
      states.emplace_back("a step's result", state, Dims{rows, layer.weight.inputs()});
      outputs.push_back({&layer, states.back().rows()});
      work += std::max<int64_t>(rows, cpu::kFewRows) * layer.weight.inputs() * layer.weight.units();
    }
    models_[0]->host.run(states[0], work, [&](cpu::Context& context) {
      cpu::select(context, outputs, step.choice, selection_);
    });
    return selection_;
  }

  std::span<const float> attention(int, int, int) const override { return {}; }

 private:
  void report_released() {
    if (released_.empty()) return;
    for (const py::object& session : sessions_) session.attr("release")(array_of(released_));
    released_.clear();
  }

  const Models& models_;
  std::vector<py::object> sessions_;
  std::vector<int32_t> released_;
  Selection selection_;
};

class HostedRunner final : public Runner {
 public:
  explicit HostedRunner(std::span<const LoadedModel* const> members) {
    for (const LoadedModel* model : members)
      models_.push_back(static_cast<const HostedModel*>(model));
  }

  // Python's multiply-adds are not counted.
  int64_t run(Search& search, const std::function<void()>& between_steps) override {
    const py::gil_scoped_acquire acquire;
    HostedBackend backend(models_);
    search.run(backend, 1, between_steps);
    return 0;
  }

 private:
  Models models_;
};

std::unique_ptr<Runner> HostedModel::runner(std::span<const LoadedModel* const> members,
                                            int) const {
  return std::make_unique<HostedRunner>(members);
}

}  // namespace

std::unique_ptr<Engine> host_engine(const Host& host, const py::object& open, py::handle weight,
                                    py::handle bias, int32_t eos, const Tokens& suppressed,
                                    int positions, int length_ratio, std::array<int, 4> capacity,
                                    const std::string& device, const std::string& precision) {
  cpu::Packed output = host.pack(weight, bias);
  const auto is_id = [&](int32_t id) { return id >= 0 && id < output.units(); };
  if (!is_id(eos) || !std::ranges::all_of(suppressed, is_id))
    fail("its EOS or a suppressed token is outside its vocabulary");
  if (positions < 3 || length_ratio < 1 || length_ratio > 1 << 16 || std::ranges::min(capacity) < 1)
    fail("its positions, length_ratio or capacity are out of range");
  Program program;
  program.source_vocabulary = program.target_vocabulary = output.units();
  // A source has an EOS at either end. The decoder reads one, and never its last token.
  program.most_source_tokens = std::min(positions - 2, kMostTokens);
  program.most_target_tokens = std::min(positions - 1, kMostTokens);
  program.positions = positions;
  program.length_ratio = length_ratio;
  program.eos = eos;
  program.suppressed = suppressed;
  const auto [rows, tokens, group_sentences, group_tokens] = capacity;
  return std::make_unique<Engine>(
      std::make_shared<HostedModel>(std::move(program), device, precision, host, open,
                                    std::move(output),
                                    Capacity{rows, tokens, group_sentences, group_tokens}),
      host.threads);
}

void bind_hosted(py::module_& module) {
  module.def("host_engine", host_engine, "host"_a, "open"_a, "weight"_a, "bias"_a, py::kw_only(),
             "eos"_a, "suppressed"_a, "positions"_a, "length_ratio"_a, "capacity"_a, "device"_a,
             "precision"_a);
}

}  // namespace fastnmt::python
