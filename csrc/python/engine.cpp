#include "csrc/engine/engine.h"

#include "csrc/python/bindings.h"

namespace fastnmt::python {
namespace {

using namespace py::literals;

// Python's integers have no limit. One that is too large should fail the engine's range check.
int narrow(const py::object& number) {
  const auto index = py::reinterpret_steal<py::int_>(PyNumber_Index(number.ptr()));
  if (!index) throw py::error_already_set();
  return std::clamp(index, py::int_(-INT32_MAX), py::int_(INT32_MAX)).cast<int>();
}

std::unique_ptr<Engine> load(ModelFile& file, const std::optional<std::string>& precision,
                             const py::object& threads, const std::string& isa,
                             const std::string& device, const std::string& cuda_library) {
  EngineOptions options{
      .precision = precision, .isa = isa, .device = device, .cuda_library = cuda_library};
  if (!threads.is_none()) options.threads = narrow(threads);
  const py::gil_scoped_release release;
  return std::make_unique<Engine>(file, options);
}

std::unique_ptr<Engine> join(const std::vector<const Engine*>& members,
                             const std::vector<int>& sources) {
  if (std::count(members.begin(), members.end(), nullptr)) fail<InputError>("a member is None");
  return std::make_unique<Engine>(members, sources);
}

using Ids = std::vector<Tokens>;

void check_count(size_t sources, size_t others, const char* name) {
  if (sources != others)
    fail<InputError>("there are ", sources, " sources but ", others, " ", name);
}

// `others` holds the same sentences for each further tokenizer of an ensemble.
std::vector<Request> requests_for(Ids sources, std::vector<Ids> others) {
  std::vector<Request> requests(sources.size());
  for (const Ids& other : others) check_count(sources.size(), other.size(), "other sources");
  for (size_t i = 0; i < sources.size(); ++i) {
    requests[i].index = i;
    requests[i].sources.push_back(std::move(sources[i]));
    for (Ids& other : others) requests[i].sources.push_back(std::move(other[i]));
  }
  return requests;
}

Results run(const Engine& engine, std::span<const Request> requests, const SearchOptions& options,
            const py::object& progress) {
  const py::gil_scoped_release release;
  return engine.search(requests, options, [&](int64_t finished) {
    const py::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    if (!progress.is_none()) progress(finished);
  });
}

Results search(const Engine& engine, Ids sources, std::vector<Ids> other_sources,
               std::optional<Ids> prefixes, const std::optional<std::vector<uint64_t>>& indices,
               const py::object& beam_size, const py::object& n_best, double length_penalty,
               bool gnmt, const py::object& min_length, const py::object& max_length,
               const py::object& no_repeat_ngram, int unsuppressed, bool sample, double temperature,
               const py::object& top_k, uint64_t seed, bool attention, const py::object& progress) {
  std::vector<Request> requests = requests_for(std::move(sources), std::move(other_sources));
  if (prefixes) check_count(requests.size(), prefixes->size(), "prefixes");
  if (indices) check_count(requests.size(), indices->size(), "indices");
  for (size_t i = 0; i < requests.size(); ++i) {
    if (prefixes) requests[i].prefix = std::move((*prefixes)[i]);
    if (indices) requests[i].index = (*indices)[i];
  }
  const SearchOptions options{.beam_size = narrow(beam_size),
                              .n_best = narrow(n_best),
                              .length_penalty = length_penalty,
                              .gnmt = gnmt,
                              .min_length = narrow(min_length),
                              .max_length = narrow(max_length),
                              .no_repeat_ngram = narrow(no_repeat_ngram),
                              .unsuppressed = unsuppressed,
                              .sample = sample,
                              .temperature = temperature,
                              .top_k = narrow(top_k),
                              .seed = seed,
                              .attention = attention};
  return run(engine, requests, options, progress);
}

Results force(const Engine& engine, Ids sources, Ids targets, const py::object& progress,
              std::vector<Ids> other_sources) {
  std::vector<Request> requests = requests_for(std::move(sources), std::move(other_sources));
  check_count(requests.size(), targets.size(), "targets");
  for (size_t i = 0; i < requests.size(); ++i) requests[i].prefix = std::move(targets[i]);
  return run(engine, requests, {.score_only = true}, progress);
}

std::vector<double> score(const Engine& engine, Ids sources, Ids targets,
                          const py::object& progress, std::vector<Ids> other_sources) {
  const Results results =
      force(engine, std::move(sources), std::move(targets), progress, std::move(other_sources));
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
      .def_readonly("encoded", &Results::encoded)
      .def_readonly("rows", &Results::rows)
      .def_readonly("multiply_adds", &Results::multiply_adds);

  const auto of_program = [](auto member) {
    return [member](const Engine& engine) { return engine.program().*member; };
  };
  py::class_<Engine>(module, "Engine")
      .def(py::init(&load), "file"_a, "precision"_a = py::none(), "threads"_a = py::none(),
           "isa"_a = "", "device"_a = "cpu", "cuda_library"_a = "")
      .def("reserve", &Engine::reserve, py::call_guard<py::gil_scoped_release>())
      .def_property_readonly("precision", &Engine::precision)
      .def_property_readonly("device", &Engine::device)
      .def_property_readonly("threads", &Engine::threads)
      .def_property_readonly("isa", &Engine::isa)
      .def_property_readonly("eos", of_program(&Program::eos))
      .def_property_readonly("source_vocabulary", of_program(&Program::source_vocabulary))
      .def_property_readonly("source_width", of_program(&Program::source_width))
      .def_property_readonly("target_vocabulary", of_program(&Program::target_vocabulary))
      .def_property_readonly("most_source_tokens", of_program(&Program::most_source_tokens))
      .def_property_readonly("most_target_tokens", &Engine::most_target_tokens)
      .def_property_readonly("attended_source", &Engine::attended_source)
      .def_static("ensemble", join, "members"_a, "sources"_a)
      .def("search", search, "sources"_a, py::kw_only(), "other_sources"_a = py::tuple(),
           "prefixes"_a = py::none(), "indices"_a = py::none(), "beam_size"_a = 5, "n_best"_a = 1,
           "length_penalty"_a = 1.0, "gnmt"_a = false, "min_length"_a = 0, "max_length"_a = 0,
           "no_repeat_ngram"_a = 0, "unsuppressed"_a = kNoToken, "sample"_a = false,
           "temperature"_a = 1.0, "top_k"_a = 0, "seed"_a = 0, "attention"_a = false,
           "progress"_a = py::none())
      .def("force", force, "sources"_a, "targets"_a, "progress"_a = py::none(),
           "other_sources"_a = py::tuple())
      .def("score", score, "sources"_a, "targets"_a, "progress"_a = py::none(),
           "other_sources"_a = py::tuple());
}

}  // namespace fastnmt::python
