// The CPU's stand-in for `attend` in fastnmt/xlm/cache.py, which defines it.
#include "csrc/python/host.h"

namespace fastnmt::python {
namespace {

// A number from the cache takes about as long as this many of a product's multiply-adds.
constexpr int64_t kCachedCost = 8;

// Returns the places that the rows read, together.
int64_t check_places(const Integers& places, const Integers& lengths, int rows, int size) {
  if (places.ndim() != 2 || lengths.ndim() != 1 || places.shape(0) != rows ||
      lengths.shape(0) != rows)
    fail<LayerError>("places and lengths need one row for each query");
  int64_t total = 0;
  for (int row = 0; row < rows; ++row) {
    const int length = lengths.data()[row];
    if (length < 1 || length > places.shape(1)) fail<LayerError>("a length is out of range");
    const auto [least, most] = std::ranges::minmax(std::span(places.data(row), length));
    if (least < 0 || most >= size) fail<LayerError>("a place is outside the cache");
    total += length;
  }
  return total;
}

}  // namespace

py::object attend(const Host& host, py::handle rows_, py::handle cache_, const Integers& places,
                  const Integers& lengths, int heads) {
  const Tensor x = with_rank("rows", rows_, 2);
  const Tensor cache = in_place("cache", cache_, with_rank("cache", cache_, 2).shape);
  const int rows = x.size(0), width = cache.size(1) / 2;
  if (heads < 1 || !width || width % heads || cache.size(1) % 2)
    fail<LayerError>(heads, " heads do not fit a cache of the shape ", cache.shape.text());
  const bool stores = x.size(1) != width;
  if (stores) x.expect({rows, 3 * width});
  const int64_t reads = check_places(places, lengths, rows, cache.size(0));
  const int64_t work = kCachedCost * reads * 2 * width, time = places.shape(1);
  const int32_t *const first_place = places.data(), *const counts = lengths.data();
  const Tensor out = x.new_empty({rows, width});
  host.run(x, work, [&](cpu::Context& context) {
    const int parts = context.team->parts(rows, work);
    const cpu::Rows weights = context.floats[0].rows(parts, time);
    context.team->split(rows, 1, parts, [&](cpu::Range mine, int part) {
      for (int row = mine.begin; row < mine.end; ++row) {
        const cpu::Rows read{cache.data, cache.rows().stride, first_place + row * time};
        if (stores) std::copy_n(x.rows()[row] + width, 2 * width, read[counts[row] - 1]);
        host.kernels.attend({x.rows()[row], read, counts[row], width, width / heads, weights[part],
                             out.rows()[row]});
      }
    });
  });
  return out.object();
}

}  // namespace fastnmt::python
