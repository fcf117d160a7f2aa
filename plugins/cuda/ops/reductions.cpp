// Reductions, and the ops that work along one axis.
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

void reduce(bp::Call& call, ReduceOp op) {
  const bp::Value x = call.input(0);
  if (call.op().starts_with("Arg") && x.dim(call.get_int("axis")) == 0) {
    bp::invalid("an empty axis has no largest or smallest element");
  }
  Shape kept = shape_of(x);
  Shape reduced = kept;
  const Shape strides = dense_strides(kept);
  const std::vector<bool> combined = reduced_axes(call);
  for (size_t axis = 0; axis < kept.size(); ++axis) (combined[axis] ? kept : reduced)[axis] = 1;
  ReduceParams params{};
  params.kept = make_walk(kept, {strides});
  params.reduced = make_walk(reduced, {strides});
  params.in = source(x);
  params.out = sink(call.output(0));
  params.op = op;
  params.adjacent_parts = params.reduced.stride[0][params.reduced.rank - 1] == 1;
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

/// The lines of input 0 along an axis.
struct Lines {
  LineParams params;
  int64_t count;
};

Lines lines_along(const bp::Call& call, int64_t along, ReduceOp op = ReduceOp::sum) {
  const bp::Value x = call.input(0);
  const bp::AxisSplit split = split_at(x, along);
  return {{source(x), sink(call.output(0)), static_cast<int64_t>(split.length),
           static_cast<int64_t>(split.inner), call.op() == "LogSoftmax",
           call.get_int("exclusive") != 0, call.get_int("reverse") != 0, op},
          static_cast<int64_t>(split.lines())};
}

void softmax(bp::Call& call) {
  const auto [params, count] = lines_along(call, call.get_int("axis"));
  stream_of(call).launch<Kernel::softmax>(params, count, threads_for(params.length / 2));
}

void lp_normalization(bp::Call& call) {
  const ReduceOp op = call.get_int("p") == 2 ? ReduceOp::l2 : ReduceOp::l1;
  const auto [params, count] = lines_along(call, call.get_int("axis"), op);
  stream_of(call).launch<Kernel::lp_norm>(params, count, threads_for(params.length / 2));
}

void scan(bp::Call& call, ReduceOp op) {
  const int64_t axis = call.input(1) ? call.input_ints(1).at(0) : call.get_int("axis");
  const auto [params, count] = lines_along(call, axis, op);
  const int threads = threads_for(params.length / 8);
  if (kReals.contains(call.input(0).dtype())) {
    stream_of(call).launch<Kernel::scan_floats>(params, count, threads);
  } else {
    stream_of(call).launch<Kernel::scan_integers>(params, count, threads);
  }
}

struct Row {
  const char* name;
  ReduceOp op;
  bp::DTypes dtypes;
};

constexpr Row kRows[] = {
    {"ArgMax", ReduceOp::arg_max, kNumbers | kBytes},
    {"ArgMin", ReduceOp::arg_min, kNumbers | kBytes},
    {"GlobalAveragePool", ReduceOp::mean, kReals},
    {"GlobalMaxPool", ReduceOp::max, kReals},
    {"ReduceL1", ReduceOp::l1, kNumbers},
    {"ReduceL2", ReduceOp::l2, kReals},
    {"ReduceLogSum", ReduceOp::log_sum, kReals},
    {"ReduceLogSumExp", ReduceOp::log_sum_exp, kReals},
    {"ReduceMax", ReduceOp::max, kEverything},
    {"ReduceMean", ReduceOp::mean, kReals},
    {"ReduceMin", ReduceOp::min, kEverything},
    {"ReduceProd", ReduceOp::prod, kNumbers},
    {"ReduceSum", ReduceOp::sum, kNumbers},
    {"ReduceSumSquare", ReduceOp::sum_square, kNumbers},
};

}  // namespace

void declare_reductions(bp::Plugin& plugin) {
  for (const Row& row : kRows) {
    bp::Op& op = plugin.op(row.name, row.dtypes, [&row](bp::Call& call) { reduce(call, row.op); });
    op.check(check_ranks);
    if (std::string_view(row.name).starts_with("Global")) op.channels_last();
  }
  const auto scanning = [](ReduceOp op) { return [op](bp::Call& call) { scan(call, op); }; };
  plugin.op("CumProd", kNumbers, scanning(ReduceOp::prod)).host_input(1);
  plugin.op("CumSum", kNumbers, scanning(ReduceOp::sum)).types(kIndices).host_input(1);
  plugin.op("LogCumSumExp", kReals, scanning(ReduceOp::log_sum_exp));
  plugin.op("LpNormalization", kReals, lp_normalization);
  plugin.op("LogSoftmax", kReals, softmax).overwrites(0);
  plugin.op("Softmax", kReals, softmax).overwrites(0);
}

}  // namespace bp_cuda
