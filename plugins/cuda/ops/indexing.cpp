// Ops that read at indices which are on the device. Their kernels check each index.
#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// Queues a gather over an output seen as `shape`, whose indices pick along `depth` axes of the
/// data from `axis` on.
void launch_gather(bp::Call& call, const Shape& shape, const Shape& data_strides,
                   const Shape& index_strides, size_t axis, size_t depth) {
  Stream& stream = stream_of(call);
  const bp::Value data = call.input(0);
  if (depth > kMaxRank) bp::refuse("GatherND indexes more axes than cuda takes");
  GatherParams params{};
  params.walk = make_walk(shape, {data_strides, index_strides});
  params.from = data.data();
  params.indices = source(call.input(1));
  params.to = call.output(0).data();
  params.width = width_of(data);
  params.depth = static_cast<int>(depth);
  params.fault = stream.fault_word();
  const Shape dense = dense_strides(shape_of(data));
  for (size_t i = 0; i < depth; ++i) {
    params.extent[i] = data.shape()[axis + i];
    params.stride[i] = dense[axis + i];
  }
  stream.for_each<Kernel::gather>(params, params.walk.count);
}

void gather(bp::Call& call) {
  const Shape data = shape_of(call.input(0));
  const size_t axis = from_front(call.get_int("axis"), call.input(0).rank());
  const auto picks = static_cast<int64_t>(call.input(1).size());
  launch_gather(call, {product(data, 0, axis), picks, product(data, axis + 1)},
                {product(data, axis), 0, 1}, {0, 1, 0}, axis, 1);
}

void gather_elements(bp::Call& call) {
  const size_t axis = from_front(call.get_int("axis"), call.input(0).rank());
  const Shape shape = shape_of(call.input(1));
  launch_gather(call, shape, strides_beside(call, axis), dense_strides(shape), axis, 1);
}

void gather_nd(bp::Call& call) {
  const Shape data = shape_of(call.input(0));
  const Shape indices = shape_of(call.input(1));
  const auto batch = static_cast<size_t>(call.get_int("batch_dims"));
  const int64_t depth = indices.back();
  const int64_t picks = product(indices, batch, indices.size() - 1);
  // Batch axes of the data may have extent 1 and be broadcast.
  Shape shape(indices.begin(), indices.begin() + static_cast<int64_t>(batch));
  Shape data_strides = broadcast_strides(data, data.size());
  Shape index_strides = dense_strides(indices);
  data_strides.resize(batch);
  index_strides.resize(batch);
  shape.insert(shape.end(), {picks, product(data, batch + static_cast<size_t>(depth))});
  data_strides.insert(data_strides.end(), {0, 1});
  index_strides.insert(index_strides.end(), {depth, 0});
  launch_gather(call, shape, data_strides, index_strides, batch, static_cast<size_t>(depth));
}

void embedding_bag(bp::Call& call) {
  Stream& stream = stream_of(call);
  const bp::Value weights = call.input(0);
  const bp::Value y = call.output(0);
  const std::string_view mode = call.get_string("mode", "sum");
  const BagParams params{source(weights),
                         source(call.input(1)),
                         source(call.input(2)),
                         sink(y),
                         y.dim(0),
                         weights.dim(0),
                         weights.dim(1),
                         static_cast<int64_t>(call.input(1).size()),
                         mode == "max"    ? BagMode::max
                         : mode == "mean" ? BagMode::mean
                                          : BagMode::sum,
                         stream.fault_word()};
  stream.for_each<Kernel::embedding_bag>(params, params.bags * params.columns);
}

void rotary_embedding(bp::Call& call) {
  Stream& stream = stream_of(call);
  const bp::Value x = call.input(0);
  const bp::Value table = call.input(1);
  const bp::Value positions = call.input(3);
  const bool packed = x.rank() == 3;
  const int64_t heads = packed ? call.get_int("num_heads") : x.dim(1);
  const int64_t length = x.dim(-2);
  const int64_t size = packed ? x.dim(2) / heads : x.dim(3);
  const Shape strides = packed ? Shape{length * heads * size, size, heads * size}
                               : Shape{length * heads * size, length * size, size};
  Shape rows = shape_of(positions ? positions : table);
  if (!positions) rows.pop_back();
  const Shape row_strides = broadcast_strides(rows, 2);

  RotaryParams params{};
  params.walk =
      make_walk({x.dim(0), heads, length}, {strides, {row_strides[0], 0, row_strides[1]}});
  params.in = source(x);
  params.cos = source(table);
  params.sin = source(call.input(2));
  params.positions = source(positions);
  params.out = sink(call.output(0));
  params.head_size = size;
  params.pairs = table.dim(-1);
  params.table_rows = product(shape_of(table), 0, table.shape().size() - 1);
  params.interleaved = call.get_int("interleaved") != 0;
  params.fault = stream.fault_word();
  const int64_t rotated = call.get_int("rotary_embedding_dim");
  if (params.pairs != (rotated == 0 ? size : rotated) / 2 || 2 * params.pairs > size) {
    bp::invalid("RotaryEmbedding's tables do not have one column for each rotated pair");
  }
  stream.for_each<Kernel::rotary>(params, params.walk.count * size);
}

/// The sequences of input 0, whose two axes are given.
ShiftParams sequences(bp::Call& call, size_t batch_axis, size_t time_axis, bp::Value amounts) {
  const bp::Value x = call.input(0);
  const Shape shape = shape_of(x);
  ShiftParams params{};
  params.from = x.data();
  params.amounts = amounts.data<int64_t>();
  params.to = call.output(0).data();
  params.count = count_of(x);
  params.batch = shape[batch_axis];
  params.batch_step = product(shape, batch_axis + 1);
  params.times = shape[time_axis];
  params.time_step = product(shape, time_axis + 1);
  params.width = width_of(x);
  params.fault = stream_of(call).fault_word();
  return params;
}

void reverse_sequence(bp::Call& call) {
  const ShiftParams params =
      sequences(call, call.get_int("batch_axis"), call.get_int("time_axis"), call.input(1));
  stream_of(call).for_each<Kernel::reverse_sequences>(params, params.count);
}

void tensor_scatter(bp::Call& call) {
  const int64_t axis = from_front(call.get_int("axis"), call.input(0).rank());
  ShiftParams params = sequences(call, 0, axis, call.input(2));
  params.updates = call.input(1).data();
  params.added = call.input(1).dim(axis);
  params.circular = call.get_string("mode") == "circular";
  if (params.added > params.times) bp::invalid("the update is longer than the cache");
  stream_of(call).for_each<Kernel::update_sequences>(params, params.count);
}

}  // namespace

void declare_indexing(bp::Plugin& plugin) {
  plugin.op("EmbeddingBag", kReals, embedding_bag).types(kIndices);
  plugin.op("Gather", kMovable, gather).types(kIndices);
  plugin.op("GatherElements", kMovable, gather_elements).types(kIndices).check(check_ranks);
  plugin.op("GatherND", kMovable, gather_nd).types(kIndices).check(check_ranks);
  plugin.op("ReverseSequence", kMovable, reverse_sequence);
  plugin.op("RotaryEmbedding", kReals, rotary_embedding);
  plugin.op("TensorScatter", kMovable, tensor_scatter);
}

}  // namespace bp_cuda
