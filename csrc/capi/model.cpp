#include "csrc/capi/model.h"

#include <algorithm>

#include "csrc/capi/boundary.h"

using namespace fastnmt;
using namespace fastnmt::capi;

namespace {

using SharedTokenizer = std::shared_ptr<const fastnmt_model::Tokenizer>;

// A list's first line is JSON, too long to be worth parsing. Quotes within its strings are escaped,
// so only the key itself can match.
std::string kind_of(std::string_view bytes) {
  if (bytes.empty()) return "none";
  if (!bytes.starts_with('{')) return "sentencepiece";
  constexpr std::string_view kKey = R"("kind":")";
  const size_t key = bytes.find(kKey);
  if (key == bytes.npos) fail("its tokenizer is damaged");
  bytes.remove_prefix(key + kKey.size());
  return std::string(bytes.substr(0, bytes.find('"')));
}

SharedTokenizer read_tokenizer(ModelFile& file, const std::string& name) {
  auto tokenizer = std::make_shared<fastnmt_model::Tokenizer>();
  if (file.contains(name)) tokenizer->bytes = file.read_bytes(name);
  tokenizer->kind = kind_of(tokenizer->bytes);
  return tokenizer;
}

fastnmt_model::Vocabulary vocabulary(const SharedTokenizer& tokenizer, fastnmt_vocabulary facts) {
  facts.kind = tokenizer->kind.c_str();
  facts.tokenizer = tokenizer->bytes.data();
  facts.tokenizer_size = tokenizer->bytes.size();
  return {tokenizer, facts};
}

EngineOptions engine_options(const fastnmt_load_options& options) {
  EngineOptions result{.isa = options.isa ? options.isa : ""};
  if (options.precision) result.precision = options.precision;
  if (options.threads)
    result.threads = int(std::clamp<int64_t>(options.threads, INT32_MIN, INT32_MAX));
  return result;
}

}  // namespace

fastnmt_model::fastnmt_model(ModelFile& file, const fastnmt_load_options& options)
    : engine(std::make_unique<Engine>(file, engine_options(options))),
      manifest_(file.manifest_text()) {
  const Program& program = engine->program();
  const SharedTokenizer reader = read_tokenizer(file, "tokenizer.source");
  const bool joint = !file.contains("tokenizer.target");
  target = vocabulary(joint ? reader : read_tokenizer(file, "tokenizer.target"),
                      {.size = program.target_vocabulary,
                       .width = 1,
                       .most_tokens = kMostTokens,
                       .eos = program.eos});
  if (program.source_vocabulary) {
    const bool same_eos = joint && !reader->bytes.empty() && program.source_width == 1;
    sources.push_back(vocabulary(reader, {.size = program.source_vocabulary,
                                          .width = program.source_width,
                                          .most_tokens = program.most_source_tokens,
                                          .eos = same_eos ? program.eos : -1}));
  }
  info.parameters = file.parameters();
  describe();
}

fastnmt_model::fastnmt_model(std::span<fastnmt_model* const> members) {
  std::vector<const Engine*> engines;
  std::vector<int> read;
  for (const fastnmt_model* member : members) {
    const size_t index = engines.size();
    if (!member) fail<InputError>("member ", index, " is NULL");
    if (member->sources.empty() != members[0]->sources.empty())
      fail("of members 0 and ", index, ", one is a translator and one is a language model");
    if (member->target.tokenizer->bytes != members[0]->target.tokenizer->bytes)
      fail("members 0 and ", index, " have different target tokenizers");
    engines.push_back(member->engine.get());
    read.push_back(member->sources.empty() ? 0 : share_source(member->sources[0]));
    info.parameters += member->info.parameters;
  }
  engine = std::make_unique<Engine>(engines, read);
  target = members[0]->target;
  manifest_ = members[0]->manifest_;
  describe();
}

int fastnmt_model::share_source(const Vocabulary& source) {
  auto found = std::find_if(sources.begin(), sources.end(), [&](const Vocabulary& other) {
    return other.tokenizer->bytes == source.tokenizer->bytes &&
           other.facts.size == source.facts.size && other.facts.width == source.facts.width;
  });
  if (found == sources.end()) found = sources.insert(found, source);
  found->facts.most_tokens = std::min(found->facts.most_tokens, source.facts.most_tokens);
  return int(found - sources.begin());
}

void fastnmt_model::describe() {
  precision_ = engine->precision();
  info.manifest = manifest_.c_str();
  info.precision = precision_.c_str();
  info.isa = engine->isa();
  info.threads = engine->threads();
  info.sources = int32_t(sources.size());
  info.attended_source = engine->attended_source().value_or(-1);
}

fastnmt_status fastnmt_model_load(const char* path, const fastnmt_load_options* options,
                                  fastnmt_model** model, fastnmt_error* error) {
  return load(options, model, error, [&](const UseFile& use) { open_path(path, use); });
}

fastnmt_status fastnmt_model_load_memory(const void* bytes, size_t size,
                                         const fastnmt_load_options* options, fastnmt_model** model,
                                         fastnmt_error* error) {
  return load(options, model, error, [&](const UseFile& use) { open_memory(bytes, size, use); });
}

fastnmt_status fastnmt_model_ensemble(fastnmt_model* const* members, size_t count,
                                      fastnmt_model** model, fastnmt_error* error) {
  return create(model, error, [&](Guest&) {
    return std::make_unique<fastnmt_model>(std::span(require(members, "members"), count));
  });
}

void fastnmt_model_free(fastnmt_model* model) { delete model; }

const fastnmt_model_info* fastnmt_model_get_info(const fastnmt_model* model) {
  return model ? &model->info : nullptr;
}

const fastnmt_vocabulary* fastnmt_model_get_source(const fastnmt_model* model, size_t index) {
  return model && index < model->sources.size() ? &model->sources[index].facts : nullptr;
}

const fastnmt_vocabulary* fastnmt_model_get_target(const fastnmt_model* model) {
  return model ? &model->target.facts : nullptr;
}
