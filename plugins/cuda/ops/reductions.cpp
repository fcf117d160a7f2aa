// Reductions, and the ops that work along one axis.
#include <algorithm>

#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// How many threads share each output: enough to fill a GPU, while each has a few elements.
int parts_for(const ReduceParams& params) {
  constexpr int64_t full_gpu = int64_t{1} << 17;
  constexpr int64_t least_work = 4;
  // Strided parts leave room in the block for a warp of adjacent outputs, if there are as many.
  const int most = params.adjacent_parts || params.kept.count < kWarp ? kBlock : kBlock / kWarp;
  int parts = 1;
  while (parts < most && parts * least_work < params.reduced.count &&
         (parts * params.kept.count < full_gpu || (params.adjacent_parts && parts < kWarp))) {
    parts *= 2;
  }
  return parts;
}

void reduce_axes(bp::Call& call, ReduceOp op, const Dims& axes) {
  const bp::Value x = call.input(0);
  Dims kept = shape_of(x);
  const Dims strides = dense_strides(kept);
  Dims reduced(kept.size(), 1);
  for (const int64_t axis : axes) {
    const size_t index = axis_in(axis, x.rank());
    reduced[index] = x.shape()[index];
    kept[index] = 1;
  }
  ReduceParams params{};
  params.kept = make_walk(kept, {strides});
  params.reduced = make_walk(reduced, {strides});
  params.in = source(x);
  params.out = sink(call.output(0));
  params.op = op;
  params.adjacent_parts =
      params.reduced.rank > 0 && params.reduced.stride[0][params.reduced.rank - 1] == 1;
  params.parts = parts_for(params);
  params.last_index = call.get_int("select_last_index") != 0;
  const int64_t outputs = kBlock / params.parts;
  const int64_t blocks = (params.kept.count + outputs - 1) / outputs;
  if (kReals.contains(x.dtype())) {
    stream_of(call).launch<Kernel::reduce_floats>(params, blocks);
  } else {
    stream_of(call).launch<Kernel::reduce_integers>(params, blocks);
  }
}

Dims axes_between(int begin, int end) {
  Dims axes;
  for (int axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

void reduce(bp::Call& call, ReduceOp op) {
  Dims axes = call.input_ints(1);
  if (axes.empty() && call.get_int("noop_with_empty_axes") == 0) {
    axes = axes_between(0, call.input(0).rank());
  }
  reduce_axes(call, op, axes);
}

void arg_reduce(bp::Call& call, ReduceOp op) {
  const int64_t axis = call.get_int("axis");
  if (call.input(0).dim(axis) == 0) bp::invalid("an empty axis has no largest or smallest element");
  reduce_axes(call, op, {axis});
}

void global_pool(bp::Call& call, ReduceOp op) {
  const int rank = call.input(0).rank();
  reduce_axes(call, op, call.channels_last() ? axes_between(1, rank - 1) : axes_between(2, rank));
}

/// The lines of input 0 along an axis.
struct Lines {
  LineParams params;
  int64_t count;
};

Lines lines_along(const bp::Call& call, int64_t along) {
  const bp::Value x = call.input(0);
  const Dims shape = shape_of(x);
  if (along < -x.rank() || along >= x.rank()) {
    bp::invalid("axis " + std::to_string(along) + " is out of range for a tensor of rank " +
                std::to_string(x.rank()));
  }
  const size_t axis = axis_in(along, x.rank());
  const int64_t inner = product(shape, axis + 1);
  return {{source(x), sink(call.output(0)), shape[axis], inner, call.op() == "LogSoftmax",
           call.get_int("exclusive") != 0, call.get_int("reverse") != 0},
          product(shape, 0, axis) * inner};
}

void softmax(bp::Call& call) {
  const auto [params, count] = lines_along(call, call.get_int("axis"));
  stream_of(call).launch<Kernel::softmax>(params, count, threads_for(params.length / 2));
}

void cumulative_sum(bp::Call& call) {
  const auto [params, count] = lines_along(call, call.input_ints(1).at(0));
  const int threads = threads_for(params.length / 8);
  if (kReals.contains(call.input(0).dtype())) {
    stream_of(call).launch<Kernel::scan_floats>(params, count, threads);
  } else {
    stream_of(call).launch<Kernel::scan_integers>(params, count, threads);
  }
}

struct Row {
  const char* name;
  void (*run)(bp::Call&, ReduceOp);
  ReduceOp op;
  bp::DTypes dtypes;
};

constexpr Row kRows[] = {
    {"ArgMax", arg_reduce, ReduceOp::arg_max, kNumbers},
    {"ArgMin", arg_reduce, ReduceOp::arg_min, kNumbers},
    {"GlobalAveragePool", global_pool, ReduceOp::mean, kReals},
    {"GlobalMaxPool", global_pool, ReduceOp::max, kReals},
    {"ReduceL1", reduce, ReduceOp::l1, kNumbers},
    {"ReduceL2", reduce, ReduceOp::l2, kReals},
    {"ReduceLogSum", reduce, ReduceOp::log_sum, kReals},
    {"ReduceMax", reduce, ReduceOp::max, kNumbers | kBool},
    {"ReduceMean", reduce, ReduceOp::mean, kReals},
    {"ReduceMin", reduce, ReduceOp::min, kNumbers | kBool},
    {"ReduceProd", reduce, ReduceOp::prod, kNumbers},
    {"ReduceSum", reduce, ReduceOp::sum, kNumbers},
    {"ReduceSumSquare", reduce, ReduceOp::sum_square, kNumbers},
};

}  // namespace

void declare_reductions(bp::Plugin& plugin) {
  for (const Row& row : kRows) {
    bp::Op& op = plugin.op(row.name, row.dtypes, [&row](bp::Call& call) { row.run(call, row.op); });
    op.check(check_ranks);
    if (row.run == global_pool) op.channels_last();
  }
  plugin.op("CumSum", kNumbers, cumulative_sum).types(kIndices).host_input(1);
  plugin.op("LogSoftmax", kReals, softmax).overwrites(0);
  plugin.op("Softmax", kReals, softmax).overwrites(0);
}

}  // namespace bp_cuda
