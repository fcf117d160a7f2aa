// Softmax and the norms.
#include <algorithm>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/reduction.hpp"

namespace reference {
namespace {

void softmax(const Task& task) {
  map_lanes(task, task.axis(), [](Reals& lane) {
    const double top = max_of(lane);
    for (double& value : lane) value = std::exp(value - top);
    const double sum = sum_of(lane);
    for (double& value : lane) value /= sum;
  });
}

void hardmax(const Task& task) {
  map_lanes(task, task.axis(), [](Reals& lane) {
    const auto top = std::max_element(lane.begin(), lane.end());
    std::fill(lane.begin(), lane.end(), 0);
    *top = 1;
  });
}

void lp_normalization(const Task& task) {
  const bool squares = task.get_int("p") == 2;
  map_lanes(task, task.axis(), [squares](Reals& lane) {
    double norm = 0;
    for (const double value : lane) norm += squares ? value * value : std::fabs(value);
    if (squares) norm = std::sqrt(norm);
    for (double& value : lane) value = norm == 0 ? 0 : value / norm;
  });
}

void local_response_normalization(const Task& task) {
  const Index size = task.get_int("size");
  const double alpha = task.get_float("alpha") / static_cast<double>(size);
  const double beta = task.get_float("beta");
  const double bias = task.get_float("bias");
  map_lanes(task, 1, [&](Reals& lane) {
    const Reals x = lane;
    for (Index c = 0; c < std::ssize(x); ++c) {
      const Index last = std::min<Index>(std::ssize(x) - 1, c + size / 2);
      double sum = 0;
      for (Index i = std::max<Index>(0, c - (size - 1) / 2); i <= last; ++i) sum += x[i] * x[i];
      lane[c] /= std::pow(bias + alpha * sum, beta);
    }
  });
}

struct Moments {
  double mean;
  double variance;
};

/// Without `centred`, the mean is taken to be zero.
Moments moments_of(const Reals& values, bool centred = true) {
  const auto size = static_cast<double>(values.size());
  const double mean = centred ? sum_of(values) / size : 0;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, squares / size};
}

/// Standardises `rows` equal runs of input 0, then applies inputs 1 and 2 through their views.
void normalize_rows(const Task& task, Index rows, const View& scale_view, const View& bias_view) {
  const Index size = rows == 0 ? 0 : count(task.input(0)) / rows;
  const double epsilon = task.get_float("epsilon");
  const bool centred = task.op() != "RMSNormalization";
  task.for_ranges(rows, size, [&](Index begin, Index end) {
    Reals row(size);
    Reals scale(size);
    Reals bias(size);
    for (Index r = begin; r < end; ++r) {
      load(task.input(0), r * size, size, row.data());
      load(task.input(1), scale_view, r * size, size, scale.data());
      if (task.input(2)) load(task.input(2), bias_view, r * size, size, bias.data());
      const auto [mean, variance] = moments_of(row, centred);
      const double inverse = 1 / std::sqrt(variance + epsilon);
      for (Index i = 0; i < size; ++i) row[i] = (row[i] - mean) * inverse * scale[i] + bias[i];
      store(task.output(0), r * size, size, row.data());
      store(task.output(1), r, 1, &mean);
      store(task.output(2), r, 1, &inverse);
    }
  });
}

void layer_normalization(const Task& task) {
  const Value x = task.input(0);
  const auto spread = [&](Value value) { return View(value).broadcast(shape_of(x)).merged(); };
  const Index axis = task.get_int("axis") == x.rank() ? x.rank() : task.axis();
  normalize_rows(task, extent(x, 0, axis), spread(task.input(1)),
                 spread(task.input(task.input(2) ? 2 : 1)));
}

void group_normalization(const Task& task) {
  const Value x = task.input(0);
  const Index groups = task.get_int("num_groups", x.dim(1));
  const auto by_channel = [&](Value value) {
    // Before opset 21, there was one scale for each group.
    return View({x.dim(0), count(value), extent(x, 1) / count(value)}, {0, 1, 0});
  };
  normalize_rows(task, x.dim(0) * groups, by_channel(task.input(1)), by_channel(task.input(2)));
}

void batch_normalization(const Task& task) {
  const Value x = task.input(0);
  const Index channels = count(task.input(1));
  const Index plane = extent(x, 2);
  const Index size = x.dim(0) * plane;
  const double momentum = task.get_float("momentum");
  const View by_channel = View(Shape{x.dim(0), channels, plane}).permuted({1, 0, 2});
  const Reals scale = reals(task.input(1));
  const Reals bias = reals(task.input(2));
  Reals mean = reals(task.input(3));
  Reals variance = reals(task.input(4));
  task.for_ranges(channels, size, [&](Index begin, Index end) {
    Reals values(size);
    for (Index c = begin; c < end; ++c) {
      load(x, by_channel, c * size, size, values.data());
      const Moments used =
          task.flag("training_mode") ? moments_of(values) : Moments{mean[c], variance[c]};
      const double factor = scale[c] / std::sqrt(used.variance + task.get_float("epsilon"));
      for (double& value : values) value = (value - used.mean) * factor + bias[c];
      for (Index n = 0; n < x.dim(0); ++n) {
        store(task.output(0), (n * channels + c) * plane, plane, values.data() + n * plane);
      }
      mean[c] = mean[c] * momentum + used.mean * (1 - momentum);
      variance[c] = variance[c] * momentum + used.variance * (1 - momentum);
    }
  });
  write(task.output(1), mean);
  write(task.output(2), variance);
}

void mean_variance_normalization(const Task& task) {
  const Value x = task.input(0);
  const auto [view, size] = group_axes(x, listed_axes(task.list("axes"), x.rank(), x.rank()));
  const double epsilon = task.get_float("epsilon");
  Reals result(count(x));
  Reals group(size);
  for (Index first = 0; first < count(x); first += size) {
    load(x, view, first, size, group.data());
    const auto [mean, variance] = moments_of(group);
    const double deviation = std::sqrt(variance) + epsilon;
    for (Index i = 0; i < size; ++i) result[view.at(first + i)] = (group[i] - mean) / deviation;
  }
  write(task.output(0), result);
}

}  // namespace

void add_normalization(Kernels& kernels) {
  kernels.add("BatchNormalization", batch_normalization);
  kernels.add("GroupNormalization", group_normalization);
  kernels.add("Hardmax", hardmax);
  kernels.add("InstanceNormalization", group_normalization);
  kernels.add("LRN", local_response_normalization);
  kernels.add("LayerNormalization", layer_normalization);
  kernels.add("LogSoftmax", [](const Task& task) { map_lanes(task, task.axis(), log_softmax); });
  kernels.add("LpNormalization", lp_normalization);
  kernels.add("MeanVarianceNormalization", mean_variance_normalization);
  kernels.add("RMSNormalization", layer_normalization);
  kernels.add("Softmax", softmax);
}

}  // namespace reference
