// An engine, with what a C caller needs to know of its file.
#pragma once

#include "csrc/engine/engine.h"
#include "csrc/include/fastnmt.h"

struct fastnmt_model {
  fastnmt_model(fastnmt::ModelFile& file, const fastnmt_load_options& options);
  explicit fastnmt_model(std::span<fastnmt_model* const> members);
  fastnmt_model(const fastnmt_model&) = delete;

  struct Tokenizer {
    std::string bytes, kind;
  };
  // `facts` points into `tokenizer`, which copies share.
  struct Vocabulary {
    std::shared_ptr<const Tokenizer> tokenizer;
    fastnmt_vocabulary facts;
  };

  std::unique_ptr<const fastnmt::Engine> engine;
  std::vector<Vocabulary> sources;  // None in a language model.
  Vocabulary target;
  fastnmt_model_info info{};

 private:
  // Which of `sources` serves for this one, which is added unless its tokenizer is there.
  int share_source(const Vocabulary& source);
  void describe();

  std::string manifest_, precision_;
};
