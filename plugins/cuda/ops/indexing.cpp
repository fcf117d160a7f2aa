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
  const Shape data = shape_of(call.input(0));
  const Shape shape = shape_of(call.input(1));
  for (size_t other = 0; other < shape.size(); ++other) {
    if (other != axis && shape[other] > data[other]) {
      bp::invalid("GatherElements has more indices than data along axis " + std::to_string(other));
    }
  }
  Shape strides = dense_strides(data);
  strides[axis] = 0;
  launch_gather(call, shape, strides, dense_strides(shape), axis, 1);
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

}  // namespace

void declare_indexing(bp::Plugin& plugin) {
  plugin.op("EmbeddingBag", kReals, embedding_bag).types(kIndices);
  plugin.op("Gather", kEverything, gather).types(kIndices);
  plugin.op("GatherElements", kEverything, gather_elements).types(kIndices).check(check_ranks);
  plugin.op("GatherND", kEverything, gather_nd).types(kIndices).check(check_ranks);
  plugin.op("RotaryEmbedding", kReals, rotary_embedding);
}

}  // namespace bp_cuda
