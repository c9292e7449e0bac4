// Text in, text out: fastnmt.h with SentencePiece, for C++17. Link fastnmt and sentencepiece.
#pragma once

#include <fastnmt.h>
#include <sentencepiece_processor.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace fastnmt {

struct Error : std::runtime_error {
  Error(fastnmt_status code, const std::string& message) : runtime_error(message), status(code) {}
  fastnmt_status status;
};

// The C options, with their defaults set.
struct Options : fastnmt_options {
  Options() { fastnmt_options_init(this, sizeof(fastnmt_options)); }
};

struct LoadOptions : fastnmt_load_options {
  LoadOptions() { fastnmt_load_options_init(this, sizeof(fastnmt_load_options)); }
};

struct Translation {
  std::string text;
  std::vector<std::string> tokens;  // With the EOS unless it `hit_length_limit`.
  double log_prob = 0, score = 0;
  bool hit_length_limit = false;
  std::vector<float> attention;           // (tokens, source tokens), if asked for.
  std::vector<Translation> alternatives;  // The next best, in order.
};

namespace detail {

using Ids = std::vector<int32_t>;

// Calls function(arguments..., &error).
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  fastnmt_error error;
  if (const fastnmt_status status = function(arguments..., &error))
    throw Error(status, error.message);
}

// SentencePiece would silently replace what is not.
inline bool is_utf8(std::string_view text) {
  constexpr uint32_t kLeast[] = {0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < text.size();) {
    const uint32_t lead = static_cast<unsigned char>(text[i++]);
    if (lead < 0x80) continue;
    if (lead < 0xC0 || lead >= 0xF8) return false;
    const int following = 1 + (lead >= 0xE0) + (lead >= 0xF0);
    uint32_t code = lead & (0x3Fu >> following);
    for (int left = following; left; --left) {
      if (i == text.size() || (text[i] & 0xC0) != 0x80) return false;
      code = code << 6 | static_cast<uint32_t>(text[i++] & 0x3F);
    }
    if (code < kLeast[following] || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) return false;
  }
  return true;
}

class Subwords {
 public:
  Subwords(const fastnmt_vocabulary& vocabulary, const std::string& side)
      : limit_(static_cast<size_t>(vocabulary.most_tokens)) {
    const auto refuse = [&](const std::string& why) {
      throw Error(FASTNMT_BAD_MODEL, "the model's " + side + " tokenizer " + why);
    };
    if (const std::string kind = vocabulary.kind; kind != "sentencepiece")
      refuse("is of the kind '" + kind + "'; fastnmt.hpp reads only SentencePiece's");
    const std::string_view bytes(vocabulary.tokenizer, vocabulary.tokenizer_size);
    if (!processor_->LoadFromSerializedProto(bytes).ok()) refuse("is not a SentencePiece model");
    if (processor_->eos_id() < 0) refuse("has no end-of-sentence token");
    if (processor_->GetPieceSize() != vocabulary.size || vocabulary.width != 1)
      refuse("and its embeddings differ in size");
  }

  // With the EOS. An error calls the text "the `noun` at `index`".
  Ids encode(std::string_view text, const char* noun, size_t index) const {
    const auto refuse = [&](const std::string& why) {
      const std::string which = noun + (" at index " + std::to_string(index));
      throw Error(FASTNMT_BAD_INPUT, "the " + which + " " + why);
    };
    // Such a start is enough to refuse a huge text by.
    const size_t glance = 64 * limit_;
    Ids ids;
    if (text.size() > glance) check(processor_->Encode(text.substr(0, glance), &ids));
    if (ids.size() <= 2 * limit_) {
      if (!is_utf8(text)) refuse("is not valid UTF-8; check its encoding");
      check(processor_->Encode(text, &ids));
    }
    if (ids.size() > limit_)
      refuse("is longer than the limit of " + std::to_string(limit_) + " tokens");
    ids.push_back(processor_->eos_id());
    return ids;
  }

  // Sets the tokens and the text of `ids`, which start with `prefix`. The prefix's unknown
  // characters are kept as written.
  void spell(const Ids& ids, std::string_view prefix, Translation& to) const {
    for (const int32_t id : ids) to.tokens.push_back(processor_->IdToPiece(id));
    const int32_t unk = processor_->unk_id();
    std::vector<std::string> written;
    if (std::count(ids.begin(), ids.end(), unk)) check(processor_->Encode(prefix, &written));

    size_t start = 0;
    const auto decode_until = [&](size_t end) {
      if (start == end) return;
      std::string part;
      check(processor_->Decode(Ids(ids.data() + start, ids.data() + end), &part));
      // Decoding drops a space at the start.
      if (start && (to.tokens[start].rfind(kSpace, 0) == 0 || ids[start] == unk)) to.text += ' ';
      to.text += part;
    };
    for (size_t i = 0; i < std::min(written.size(), ids.size()); ++i) {
      if (ids[i] != unk || written[i] == to.tokens[i]) continue;
      decode_until(i);
      to.text += to.tokens[i] = written[i];
      start = i + 1;
    }
    decode_until(ids.size());
    if (!start) return;
    for (size_t at; (at = to.text.find(kSpace)) != std::string::npos;)
      to.text.replace(at, kSpace.size(), " ");
    to.text.erase(0, to.text.find_first_not_of(' '));
  }

 private:
  static constexpr std::string_view kSpace = "\xE2\x96\x81";

  template <class Status>
  static void check(const Status& status) {
    if (!status.ok()) throw Error(FASTNMT_FAILED, status.ToString());
  }

  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_ =
      std::make_shared<sentencepiece::SentencePieceProcessor>();
  size_t limit_;
};

// Rows of ids, as the C functions take them.
class Batch {
 public:
  void add(Ids ids) { rows_.push_back(std::move(ids)); }

  const fastnmt_ids* views() {
    views_.clear();
    for (const Ids& row : rows_) views_.push_back({row.data(), row.size()});
    return views_.data();
  }

 private:
  std::vector<Ids> rows_;
  std::vector<fastnmt_ids> views_;
};

}  // namespace detail

// A loaded model. Threads may share one, and copies share the weights. Failures throw Error.
class Translator {
 public:
  // A model file or a training run's folder.
  explicit Translator(const std::string& path, const LoadOptions& options = {})
      : Translator(load(path, options)) {}

  // Takes the handle over, even if it throws: one loaded from memory, say, or an ensemble.
  explicit Translator(fastnmt_model* model)
      : model_(model, fastnmt_model_free), target_(target_of(model), "target") {
    while (const auto* source = fastnmt_model_get_source(model, sources_.size()))
      sources_.emplace_back(*source, "source");
  }

  const fastnmt_model* model() const { return model_.get(); }

  // One sentence, in UTF-8.
  Translation translate(std::string_view sentence, const Options& options = {}) const {
    return std::move(translate_batch({std::string(sentence)}, options)[0]);
  }

  // `prefixes` is empty, or says how each sentence's translations start.
  std::vector<Translation> translate_batch(const std::vector<std::string>& sentences,
                                           Options options = {},
                                           const std::vector<std::string>& prefixes = {}) const {
    detail::Batch sources = encode(sentences, "sentence"), starts;
    if (!prefixes.empty()) {
      check_count(sentences.size(), prefixes.size(), "prefixes");
      for (size_t i = 0; i < prefixes.size(); ++i) {
        detail::Ids ids = target_.encode(prefixes[i], "prefix", i);
        ids.pop_back();
        starts.add(std::move(ids));
      }
      options.prefixes = starts.views();
    }
    fastnmt_results* found = nullptr;
    detail::call(fastnmt_translate, model(), sources.views(), sentences.size(), &options, &found);
    const std::unique_ptr<fastnmt_results, void (*)(fastnmt_results*)> owner(found,
                                                                             fastnmt_results_free);
    std::vector<Translation> results;
    for (size_t i = 0; i < sentences.size(); ++i) {
      const std::string_view prefix = prefixes.empty() ? std::string_view("") : prefixes[i];
      Translation& best = results.emplace_back(result(*fastnmt_results_get(found, i, 0), prefix));
      while (const auto* next = fastnmt_results_get(found, i, 1 + best.alternatives.size()))
        best.alternatives.push_back(result(*next, prefix));
    }
    return results;
  }

  // log p(target | source) for each pair, EOS included.
  std::vector<double> score(const std::vector<std::string>& sources,
                            const std::vector<std::string>& targets,
                            const Options& options = {}) const {
    check_count(sources.size(), targets.size(), "targets");
    detail::Batch from = encode(sources, "source"), to;
    for (size_t i = 0; i < targets.size(); ++i) to.add(target_.encode(targets[i], "target", i));
    std::vector<double> scores(sources.size());
    detail::call(fastnmt_score, model(), from.views(), to.views(), scores.size(), &options,
                 scores.data());
    return scores;
  }

 private:
  static fastnmt_model* load(const std::string& path, const LoadOptions& options) {
    if (path.find('\0') != path.npos) throw Error(FASTNMT_BAD_INPUT, "the path holds a NUL");
    fastnmt_model* loaded = nullptr;
    detail::call(fastnmt_model_load, path.c_str(), &options, &loaded);
    return loaded;
  }

  static const fastnmt_vocabulary& target_of(const fastnmt_model* handle) {
    if (!handle) throw Error(FASTNMT_BAD_INPUT, "model is NULL");
    if (!fastnmt_model_get_info(handle)->sources)
      throw Error(FASTNMT_BAD_MODEL, "the model is a language model, not a translator");
    return *fastnmt_model_get_target(handle);
  }

  static void check_count(size_t sentences, size_t others, const char* name) {
    if (sentences == others) return;
    throw Error(FASTNMT_BAD_INPUT, "there are " + std::to_string(sentences) + " sentences but " +
                                       std::to_string(others) + " " + name);
  }

  detail::Batch encode(const std::vector<std::string>& sentences, const char* noun) const {
    detail::Batch batch;
    for (size_t i = 0; i < sentences.size(); ++i) {
      for (const detail::Subwords& source : sources_)
        batch.add(source.encode(sentences[i], noun, i));
    }
    return batch;
  }

  Translation result(const fastnmt_hypothesis& found, std::string_view prefix) const {
    Translation one;
    target_.spell({found.ids, found.ids + found.count}, prefix, one);
    one.log_prob = found.log_prob;
    one.score = found.score;
    one.hit_length_limit = found.hit_length_limit != 0;
    one.attention.assign(found.attention, found.attention + found.count * found.attended_tokens);
    return one;
  }

  std::shared_ptr<fastnmt_model> model_;
  detail::Subwords target_;
  std::vector<detail::Subwords> sources_;
};

}  // namespace fastnmt
