// Reductions over axes, and running totals along one.
#include "reference/ops/reduction.hpp"

#include <cmath>

#include "reference/kernels.hpp"

namespace reference {

double sum_of(const Reals& values) {
  double sum = 0;
  for (const double value : values) sum += value;
  return sum;
}

double max_of(const Reals& values) {
  double top = -HUGE_VAL;
  for (const double value : values) top = larger(top, value);
  return top;
}

double log_sum_exp(const Reals& values) {
  const double top = max_of(values);
  if (!std::isfinite(top)) return top;
  // The largest term is 1. Left out of the sum, it does not swallow the others when they are tiny.
  double ties = -1;
  double rest = 0;
  for (const double value : values) (value == top ? ties : rest) += std::exp(value - top);
  return top + std::log1p(ties + rest);
}

void log_softmax(Reals& values) {
  const double top = max_of(values);
  for (double& value : values) value -= top;
  const double total = log_sum_exp(values);
  for (double& value : values) value -= total;
}

std::pair<View, Index> group_axes(Value value, const Shape& axes) {
  Shape listed(value.rank());
  for (const Index axis : axes) listed[wrap_index("axis", axis, value.rank())] = 1;
  Shape order;
  Index size = 1;
  for (const Index wanted : {0, 1}) {
    for (Index axis = 0; axis < value.rank(); ++axis) {
      if (listed[axis] != wanted) continue;
      order.push_back(axis);
      if (wanted == 1) size = times(size, value.dim(axis));
    }
  }
  return {View(value).permuted(order).merged(), size};
}

namespace {

using I = int64_t;

template <class T, class Step>
T fold(const std::vector<T>& values, T total, const Step& step) {
  for (const T value : values) total = step(total, value);
  return total;
}

template <class T>
T sum_of_squares(const std::vector<T>& values, DType /*dtype*/) {
  return fold<T>(values, 0, [](T total, T x) { return plus(total, times(x, x)); });
}

template <class T>
T product_of(const std::vector<T>& values, DType /*dtype*/) {
  return fold<T>(values, 1, [](T total, T x) { return times(total, x); });
}

I integer_sum(const Ints& values, DType /*dtype*/) {
  return fold<I>(values, 0, [](I total, I x) { return plus(total, x); });
}

I integer_mean(I sum, Index size, DType dtype) {
  if (size == 0) return 0;
  return is_signed(dtype) ? sum / size : static_cast<I>(static_cast<uint64_t>(sum) / size);
}

I integer_l1(const Ints& values, DType dtype) {
  return fold<I>(values, 0, [dtype](I total, I x) {
    return plus(total, precedes(dtype, x, 0) ? times(x, I{-1}) : x);
  });
}

I integer_max(const Ints& values, DType dtype) {
  return fold(values, to_int(lowest(dtype)),
              [dtype](I top, I x) { return precedes(dtype, top, x) ? x : top; });
}

I integer_min(const Ints& values, DType dtype) {
  return fold(values, dtype == DType::u64 ? -1 : to_int(highest(dtype)),
              [dtype](I low, I x) { return precedes(dtype, x, low) ? x : low; });
}

/// A long group is reduced a piece at a time, and the pieces' results are then joined.
template <class T>
struct Steps {
  T (*reduce)(const std::vector<T>&, DType) = nullptr;
  T (*join)(const std::vector<T>&, DType) = reduce;
  T (*finish)(T total, Index size, DType) = nullptr;
};

struct Reduction {
  const char* op;
  Steps<double> real;
  Steps<I> integer = {};
};

double real_sum(const Reals& values, DType /*dtype*/) { return sum_of(values); }

double real_l1(const Reals& values, DType /*dtype*/) {
  return fold(values, 0.0, [](double total, double x) { return total + std::fabs(x); });
}

constexpr Reduction kReductions[] = {
    {"ReduceL1", {real_l1, real_sum}, {integer_l1, integer_sum}},
    {"ReduceL2",
     {sum_of_squares<double>, real_sum, [](double sum, Index, DType) { return std::sqrt(sum); }}},
    {"ReduceLogSum", {real_sum, real_sum, [](double sum, Index, DType) { return std::log(sum); }}},
    {"ReduceLogSumExp", {[](const Reals& v, DType) { return log_sum_exp(v); }}},
    {"ReduceMax", {[](const Reals& v, DType) { return max_of(v); }}, {integer_max}},
    {"ReduceMean",
     {real_sum, real_sum,
      [](double sum, Index size, DType) { return sum / static_cast<double>(size); }},
     {integer_sum, integer_sum, integer_mean}},
    {"ReduceMin",
     {[](const Reals& v, DType) { return fold(v, HUGE_VAL, smaller); }},
     {integer_min}},
    {"ReduceProd", {product_of<double>}, {product_of<I>}},
    {"ReduceSum", {real_sum}, {integer_sum}},
    {"ReduceSumSquare", {sum_of_squares<double>, real_sum}, {sum_of_squares<I>, integer_sum}},
};

template <class T>
void reduce(const Task& task, const Steps<T>& steps) {
  const Value x = task.input(0);
  Shape axes = ints(task.input(1));
  if (axes.empty() && !task.flag("noop_with_empty_axes")) {
    for (Index axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  }
  const auto groups = group_axes(x, axes);
  const Index size = groups.second;
  task.for_ranges(count(task.output(0)), size, [&](Index begin, Index end) {
    std::vector<T> parts;
    for (Index i = begin; i < end; ++i) {
      parts.clear();
      for_pieces<T>(size, [&](Index first, std::vector<T>& piece) {
        load(x, groups.first, i * size + first, std::ssize(piece), piece.data());
        parts.push_back(steps.reduce(piece, x.dtype()));
      });
      T result = parts.size() == 1 ? parts[0] : steps.join(parts, x.dtype());
      if (steps.finish != nullptr) result = steps.finish(result, size, x.dtype());
      store(task.output(0), i, 1, &result);
    }
  });
}

/// CumSum and CumProd.
template <class T>
void accumulate(const Task& task) {
  const Value x = task.input(0);
  const Lanes lanes(x, wrap_index("axis", int_scalar(task.input(1)), x.rank()));
  const bool multiplies = task.op() == "CumProd";
  const bool exclusive = task.flag("exclusive");
  const bool reverse = task.flag("reverse");
  const Index step = reverse ? -lanes.step : lanes.step;
  for (Index lane = 0; lane < lanes.count(); ++lane) {
    const Index start = lanes.start(lane) + (reverse ? (lanes.length - 1) * lanes.step : 0);
    T total = multiplies ? 1 : 0;
    for_pieces<T>(lanes.length, [&](Index first, std::vector<T>& piece) {
      load(x, start + first * step, std::ssize(piece), piece.data(), step);
      for (T& value : piece) {
        const T before = total;
        total = multiplies ? times(total, value) : plus(total, value);
        value = exclusive ? before : total;
      }
      store(task.output(0), start + first * step, std::ssize(piece), piece.data(), step);
    });
  }
}

void log_cum_sum_exp(const Task& task) {
  map_lanes(task, task.axis(), [](Reals& lane) {
    for (size_t i = 1; i < lane.size(); ++i) lane[i] = log_sum_exp({lane[i - 1], lane[i]});
  });
}

}  // namespace

void add_reduction(Kernels& kernels) {
  for (const Reduction& row : kReductions) {
    kernels.add({row.op, [&row](const Task& task) {
                   const bool exact =
                       row.integer.reduce != nullptr && is_integer(task.input(0).dtype());
                   exact ? reduce(task, row.integer) : reduce(task, row.real);
                 }});
  }
  kernels.add("CumProd", by_dtype<accumulate<double>, accumulate<I>>);
  kernels.add("CumSum", by_dtype<accumulate<double>, accumulate<I>>);
  kernels.add("LogCumSumExp", log_cum_sum_exp);
}

}  // namespace reference
