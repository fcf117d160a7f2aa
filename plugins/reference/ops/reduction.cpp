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

I integer_mean(const Ints& values, DType dtype) {
  if (values.empty()) return 0;
  const I sum = integer_sum(values, dtype);
  return is_signed(dtype) ? sum / std::ssize(values)
                          : static_cast<I>(static_cast<uint64_t>(sum) / values.size());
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

struct Reduction {
  const char* op;
  double (*real)(const Reals&, DType);
  I (*integer)(const Ints&, DType) = nullptr;
};

constexpr Reduction kReductions[] = {
    {"ReduceL1",
     [](const Reals& v, DType) {
       return fold(v, 0.0, [](double total, double x) { return total + std::fabs(x); });
     },
     integer_l1},
    {"ReduceL2", [](const Reals& v, DType dtype) { return std::sqrt(sum_of_squares(v, dtype)); }},
    {"ReduceLogSum", [](const Reals& v, DType) { return std::log(sum_of(v)); }},
    {"ReduceLogSumExp", [](const Reals& v, DType) { return log_sum_exp(v); }},
    {"ReduceMax", [](const Reals& v, DType) { return max_of(v); }, integer_max},
    {"ReduceMean", [](const Reals& v, DType) { return sum_of(v) / static_cast<double>(v.size()); },
     integer_mean},
    {"ReduceMin", [](const Reals& v, DType) { return fold(v, HUGE_VAL, smaller); }, integer_min},
    {"ReduceProd", product_of<double>, product_of<I>},
    {"ReduceSum", [](const Reals& v, DType) { return sum_of(v); }, integer_sum},
    {"ReduceSumSquare", sum_of_squares<double>, sum_of_squares<I>},
};

template <class T>
void reduce(const Task& task, T (*function)(const std::vector<T>&, DType)) {
  const Value x = task.input(0);
  Shape axes = ints(task.input(1));
  if (axes.empty() && !task.flag("noop_with_empty_axes")) {
    for (Index axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  }
  const auto groups = group_axes(x, axes);
  const Index size = groups.second;
  task.for_ranges(count(task.output(0)), size, [&](Index begin, Index end) {
    std::vector<T> group(size);
    for (Index i = begin; i < end; ++i) {
      load(x, groups.first, i * size, size, group.data());
      const T result = function(group, x.dtype());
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
  std::vector<T> values = read<T>(x);
  for (Index lane = 0; lane < lanes.count(); ++lane) {
    T* first = &values[lanes.start(lane)];
    T total = multiplies ? 1 : 0;
    for (Index i = 0; i < lanes.length; ++i) {
      T& value = first[(reverse ? lanes.length - 1 - i : i) * lanes.step];
      const T before = total;
      total = multiplies ? times(total, value) : plus(total, value);
      value = exclusive ? before : total;
    }
  }
  write(task.output(0), values);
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
                   const bool exact = row.integer != nullptr && is_integer(task.input(0).dtype());
                   exact ? reduce(task, row.integer) : reduce(task, row.real);
                 }});
  }
  kernels.add("CumProd", by_dtype<accumulate<double>, accumulate<I>>);
  kernels.add("CumSum", by_dtype<accumulate<double>, accumulate<I>>);
  kernels.add("LogCumSumExp", log_cum_sum_exp);
}

}  // namespace reference
