// Ops that combine or rank the elements along axes.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

/// PyTorch takes a scalar for a list of one.
void refuse_axis_of_scalar(const Dims& shape, int64_t axis) {
  if (shape.empty() && (axis == 0 || axis == -1)) {
    fail_irregular(kLooseAxes, "a scalar has no axis ", axis);
  }
}

/// Sets the output's shape, and returns whether every axis is reduced.
bool reduce_shape(Inference& in) {
  const bool keep = in.flag("keepdims");
  const std::optional<Shape> given = in.constants(1);
  const bool all = given && given->empty() && !in.flag("noop_with_empty_axes");
  if (all && !keep) {
    in.set(0, {});
    return true;
  }
  const Dims& from = in.shape(0);
  if (!given) {
    const size_t removed = keep ? 0 : in.list(1).size();
    if (removed > from.size()) {
      fail_irregular(kLooseAxes, "it reduces ", removed, " axes of the shape ", from);
    }
    in.set(0, unknown_shape(from.size() - removed));
    return false;
  }
  for (const int64_t axis : *given) refuse_axis_of_scalar(from, axis);
  std::vector<bool> reduced(from.size(), all);
  for (const int64_t axis : in.axes(*given, from.size())) reduced[axis] = true;
  Dims shape;
  shape.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i) {
    if (!reduced[i] || keep) shape.push_back(reduced[i] ? 1 : from[i]);
  }
  in.set(0, std::move(shape));
  return all || given->size() == from.size();
}

void reduce(Inference& in) { reduce_shape(in); }

/// Also evaluates a reduction of integers to one element.
template <Dim (*kCombine)(const Dim&, const Dim&)>
void reduce_ints(Inference& in) {
  const Facts& data = in.facts(0);
  if (!reduce_shape(in) || !data.ints || data.ints->empty() || data.dtype == DType::u64) return;
  Dim result = (*data.ints)[0];
  for (size_t i = 1; i < data.ints->size(); ++i) result = kCombine(result, (*data.ints)[i]);
  in.output().ints = Dims{wrapped(data.dtype, result)};
}

void arg_extreme(Inference& in) {
  Dims shape = in.shape(0);
  refuse_axis_of_scalar(shape, in.node.get_int("axis"));
  const size_t axis = in.axis(shape.size());
  const bool is_empty = std::exchange(shape[axis], 1) == 0;
  in.require(!is_empty || product(shape).lowest() == 0, "axis {} of the shape {} is empty", axis,
             in.shape(0));
  if (!in.flag("keepdims")) shape.erase(shape.begin() + static_cast<int64_t>(axis));
  in.set(0, std::move(shape));
}

void top_k(Inference& in) {
  Dims shape = in.shape(0);
  Dim& extent = shape[in.axis(shape.size())];
  const Dim k = in.scalar(1);
  in.require(!always_less(extent, k), "K is {}, and the axis has only {} elements", k, extent);
  extent = k;
  in.set(0, std::move(shape));
  in.output(1).shape = in.output(0).shape;
}

void cumulative(Inference& in) {
  same_shape(in);
  const Dim axis = in.scalar(1);
  if (axis.is_constant()) in.axis(axis.value(), in.shape(0).size());
}

void along_axis(Inference& in) {
  same_shape(in);
  in.axis(in.shape(0).size());
}

void loss(Inference& in) {
  const bool each = in.node.get_string("reduction") == "none";
  if (!each) in.set(0, {});
  const Dims& scores = in.shape_at_least(0, 2);
  Dims labels = joined({scores[0]}, std::span(scores).subspan(2));
  in.expect(1, labels);
  in.expect(2, {scores[1]});
  if (each) in.set(0, std::move(labels));
  in.set(1, scores);
}

constexpr const char* kReduce = "data:T axes:i64!? -> reduced:T; T=float|wide";
constexpr const char* kReduceOrdered = "data:T axes:i64!? -> reduced:T; T=float|wide|byte|bool";
constexpr const char* kReduceOptions = "keepdims:flag=1 noop_with_empty_axes:flag=0";
constexpr const char* kLossOptions = "ignore_index:int reduction:string=mean|sum|none";

constexpr Row kRows[] = {
    {"ReduceL1 ReduceL2 ReduceMean ReduceSumSquare", kReduce, kReduceOptions, 0, reduce},
    {"ReduceLogSum ReduceLogSumExp", "data:T axes:i64!? -> reduced:T; T=float", kReduceOptions, 0,
     reduce},
    {"ReduceSum", kReduce, kReduceOptions, 0, reduce_ints<wrapping_sum>},
    {"ReduceProd", kReduce, kReduceOptions, 0, reduce_ints<wrapping_product>},
    {"ReduceMin", kReduceOrdered, kReduceOptions, 0, reduce_ints<minimum>},
    {"ReduceMax", kReduceOrdered, kReduceOptions, 0, reduce_ints<maximum>},
    {"ArgMax ArgMin", "data:T -> reduced:i64; T=number",
     "axis:int=0 keepdims:flag=1 select_last_index:flag=0", 0, arg_extreme},
    {"TopK", "X:T K:i64! -> Values:T Indices:i64; T=number",
     "axis:int=-1 largest:flag=1 sorted:flag=1", 0, top_k},
    {"CumProd CumSum", "x:T axis:index! -> y:T; T=float|wide", "exclusive:flag=0 reverse:flag=0", 0,
     cumulative},
    {"LogCumSumExp", "X:T -> Y:T; T=float", "axis:int=0", 0, along_axis},
    {"Hardmax LogSoftmax Softmax", "input:T -> output:T; T=float", "axis:int=-1", 0, along_axis},
    {"NegativeLogLikelihoodLoss", "input:T target:U weight:T? -> loss:T; T=float U=index",
     kLossOptions, 0, loss},
    {"SoftmaxCrossEntropyLoss",
     "scores:T labels:U weights:T? -> output:T log_prob:T?; T=float U=index", kLossOptions, 0,
     loss},
};

}  // namespace

std::span<const Row> reduction_rows() { return kRows; }

}  // namespace bp::ops
