#include "csrc/engine/engine.h"

#include "csrc/python/bindings.h"

namespace fastnmt::python {
namespace {

using namespace py::literals;

const char* name_of(Precision precision) { return precision == Precision::kInt8 ? "int8" : "fp32"; }

// Python's integers have no limit. One that is too large should fail the engine's range check.
int narrow(const py::object& number) {
  const auto index = py::reinterpret_steal<py::int_>(PyNumber_Index(number.ptr()));
  if (!index) throw py::error_already_set();
  return std::clamp(index, py::int_(-INT32_MAX), py::int_(INT32_MAX)).cast<int>();
}

std::unique_ptr<Engine> load(ModelFile& file, const std::optional<std::string>& precision,
                             const py::object& threads, const std::string& isa) {
  EngineOptions options{.isa = isa};
  if (precision) options.precision = parse_precision(*precision);
  if (!threads.is_none()) options.threads = narrow(threads);
  const py::gil_scoped_release release;
  return std::make_unique<Engine>(file, options);
}

Results run(const Engine& engine, std::vector<Tokens> sources, std::vector<Tokens> targets,
            const SearchOptions& options, const py::object& progress) {
  targets.resize(sources.size());
  std::vector<Request> requests(sources.size());
  for (size_t i = 0; i < sources.size(); ++i)
    requests[i] = {std::move(sources[i]), std::move(targets[i])};
  const py::gil_scoped_release release;
  return engine.search(requests, options, [&](int64_t finished) {
    const py::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    if (!progress.is_none()) progress(finished);
  });
}

std::vector<double> score(const Engine& engine, std::vector<Tokens> sources,
                          std::vector<Tokens> targets, const py::object& progress) {
  if (sources.size() != targets.size())
    fail<InputError>("there are ", sources.size(), " sources but ", targets.size(), " targets");
  for (size_t i = 0; i < targets.size(); ++i)
    if (targets[i].empty()) fail<InputError>("target ", i, " is empty; it needs at least its EOS");
  const Results results =
      run(engine, std::move(sources), std::move(targets), {.beam_size = 1}, progress);
  std::vector<double> scores;
  for (const auto& hypotheses : results.hypotheses) scores.push_back(hypotheses[0].log_prob);
  return scores;
}

// Plain tuples and bytes, so that translating needs no NumPy.
py::list to_python(const Results& results) {
  py::list all;
  for (const auto& hypotheses : results.hypotheses) {
    py::list best;
    for (const auto& [tokens, log_prob, score, attention] : hypotheses) {
      const py::bytes weights(reinterpret_cast<const char*>(attention.data()),
                              attention.size() * sizeof(float));
      best.append(py::make_tuple(tokens, log_prob, score, weights));
    }
    all.append(best);
  }
  return all;
}

}  // namespace

void bind_engine(py::module_& module) {
  module.attr("FORMAT_VERSION") = kFormatVersion;

  py::class_<ModelFile>(module, "ModelReader")
      .def(py::init<const std::string&>(), "path"_a, py::call_guard<py::gil_scoped_release>())
      .def_property_readonly("manifest", &ModelFile::manifest_text)
      .def_property_readonly("parameters", &ModelFile::parameters)
      .def_property_readonly("precision",
                             [](const ModelFile& file) { return name_of(file.stored_precision()); })
      .def("__contains__", &ModelFile::contains)
      .def("read_bytes", [](ModelFile& file, const std::string& name) {
        return py::bytes(file.read_bytes(name));
      });

  py::class_<Results>(module, "Results")
      .def("hypotheses", to_python)
      .def_readonly("rows", &Results::rows)
      .def_readonly("multiply_adds", &Results::multiply_adds);

  const auto of_program = [](auto member) {
    return [member](const Engine& engine) { return engine.program().*member; };
  };
  py::class_<Engine>(module, "Engine")
      .def(py::init(&load), "file"_a, "precision"_a = py::none(), "threads"_a = py::none(),
           "isa"_a = "")
      .def_property_readonly("precision",
                             [](const Engine& engine) { return name_of(engine.precision()); })
      .def_property_readonly("threads", &Engine::threads)
      .def_property_readonly("isa", &Engine::isa)
      .def_property_readonly("eos", of_program(&Program::eos))
      .def_property_readonly("source_vocabulary", of_program(&Program::source_vocabulary))
      .def_property_readonly("target_vocabulary", of_program(&Program::target_vocabulary))
      .def_property_readonly("most_source_tokens", of_program(&Program::most_source_tokens))
      .def_property_readonly("most_target_tokens", [](const Engine&) { return kMostTokens; })
      .def(
          "search",
          [](const Engine& engine, std::vector<Tokens> sources, const py::object& beam_size,
             const py::object& n_best, double length_penalty, int min_length, int max_length,
             bool attention, const py::object& progress) {
            const SearchOptions options{narrow(beam_size), narrow(n_best), length_penalty,
                                        min_length,        max_length,     attention};
            return run(engine, std::move(sources), {}, options, progress);
          },
          "sources"_a, py::kw_only(), "beam_size"_a = 5, "n_best"_a = 1, "length_penalty"_a = 1.0,
          "min_length"_a = 0, "max_length"_a = 0, "attention"_a = false, "progress"_a = py::none())
      .def("score", score, "sources"_a, "targets"_a, "progress"_a = py::none());
}

}  // namespace fastnmt::python
