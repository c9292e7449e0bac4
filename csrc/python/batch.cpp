#include "csrc/python/batch.h"

namespace fastnmt::python {

Batch::Batch(py::handle input, int width, Form form, py::handle lengths, py::handle batch_sizes,
             py::handle resets) try
    : x("input", input) {
  const int rank = x.shape.rank, full_rank = form == Form::kCell ? 2 : 3;
  if (rank != full_rank && rank != full_rank - 1)
    fail<LayerError>("input has ", rank, " axes; expected ", full_rank - 1, " or ", full_rank);
  if (x.shape[rank - 1] != width)
    fail<LayerError>("input is ", x.shape[rank - 1], " wide; expected input_size, ", width);

  if (!batch_sizes.is_none()) {
    if (rank != 2 || form == Form::kCell) fail<LayerError>("a packed input must have 2 axes");
    if (!lengths.is_none()) fail<LayerError>("lengths cannot go with a packed input");
    time_axis_ = batch_axis_ = 0;
    schedule = cpu::Schedule::of_batch_sizes(read_integers("batch_sizes", batch_sizes), x.size(0));
  } else {
    if (rank == full_rank) batch_axis_ = form == Form::kTimeFirst;
    if (form != Form::kCell) time_axis_ = batch_axis_ == 0;
    schedule = {time_axis_ < 0 ? 1 : x.size(time_axis_), batch_axis_ < 0 ? 1 : x.size(batch_axis_)};
  }
  if (!lengths.is_none()) {
    const std::vector<int64_t> values = read_integers("lengths", lengths);
    if (std::ssize(values) != schedule.batch())
      fail<LayerError>("lengths has ", values.size(), " entries for a batch of ", schedule.batch());
    schedule = cpu::Schedule::of_lengths(schedule.steps(), values);
  }
  if (!resets.is_none()) read_resets(resets);
} catch (const std::invalid_argument& error) {  // The schedule's too.
  throw LayerError(error.what());
}

void Batch::read_resets(py::handle object) {
  const py::array flags = py::array::ensure(object);
  if (!flags || flags.dtype().kind() != 'b') fail<LayerError>("resets must be boolean, on the CPU");
  if (!std::equal(flags.shape(), flags.shape() + flags.ndim(), x.shape.sizes,
                  x.shape.sizes + x.shape.rank - 1)) {
    fail<LayerError>("resets has the shape ", std::string(py::str(flags.attr("shape"))),
                     "; expected the input's, ", x.shape.text(), ", without its last axis");
  }
  resets_ = flags;
  resets = sequence(static_cast<const uint8_t*>(flags.data()), flags.strides());
}

Dims Batch::tokens(int64_t width) const {
  Dims dims = x.shape;
  dims.sizes[dims.rank - 1] = width;
  return dims;
}

Dims Batch::states(int count, int64_t width) const {
  Dims dims;
  if (time_axis_ >= 0) dims.append(count);
  if (batch_axis_ >= 0) dims.append(schedule.batch());
  dims.append(width);
  return dims;
}

cpu::Rows Batch::state(const Tensor& tensor, int index) const {
  if (!tensor.data) return {};
  return {tensor.data + index * tensor.strides[0], batch_axis_ < 0 ? 0 : tensor.rows().stride};
}

}  // namespace fastnmt::python
