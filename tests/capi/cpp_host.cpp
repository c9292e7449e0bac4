// A C++ host, with a global locale of its own and a callback that throws.
#include <locale>
#include <stdexcept>

#include "batch.h"

namespace {

struct Grouping : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return ' '; }
  std::string do_grouping() const override { return "\3"; }
};

void use_own_locale() { std::locale::global(std::locale(std::locale::classic(), new Grouping)); }

void locale() {
  fastnmt_model* model = load(2);
  const uint64_t before = digest(model, 5);
  fastnmt_model_free(model);
  use_own_locale();
  model = load(2);
  CHECK(digest(model, 5) == before);
  const int32_t ids[] = {1234567, 0};
  const fastnmt_ids row = {ids, 2};
  fastnmt_results* results;
  REFUSED(fastnmt_translate(model, &row, 1, nullptr, &results, &error), FASTNMT_BAD_INPUT,
          "the id 1234567;");
  fastnmt_model_free(model);
}

void one_thread_by_default() {
  use_own_locale();
  fastnmt_model* model = load(0);
  CHECK(fastnmt_model_get_info(model)->threads == 1);
  fastnmt_model_free(model);
}

void throwing_callback() {
  fastnmt_model* model = load(2);
  const uint64_t before = digest(model, 5);
  fastnmt_options options;
  fastnmt_options_init(&options, sizeof options);
  options.min_length = 3000;
  options.beam_size = 256;
  fastnmt_results* results;
  options.progress = [](void*, size_t) -> int { throw std::runtime_error("the host's own"); };
  REFUSED(fastnmt_translate(model, batch, SENTENCES, &options, &results, &error), FASTNMT_FAILED,
          "the host's own");
  options.progress = [](void*, size_t) -> int { throw 7; };
  REFUSED(fastnmt_translate(model, batch, SENTENCES, &options, &results, &error), FASTNMT_FAILED,
          "the callback threw");
  CHECK(digest(model, 5) == before);
  fastnmt_model_free(model);
}

}  // namespace

int main(int argc, char** argv) {
  const Case cases[] = {{"locale", locale},
                        {"one_thread_by_default", one_thread_by_default},
                        {"throwing_callback", throwing_callback}};
  return run_case(argc, argv, cases, COUNT(cases));
}
