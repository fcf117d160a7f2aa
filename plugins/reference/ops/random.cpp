// Random tensors. The values depend on the seed alone, which the core varies within a loop.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "reference/kernels.hpp"
#include "reference/ops/reduction.hpp"

namespace reference {
namespace {

/// The standard's distributions differ between libraries, so only its engine is used.
class Random {
 public:
  explicit Random(const Task& task) : engine_(seed_of(task)) {}

  /// In [0, 1), from 53 bits.
  double uniform() {
    const auto high = static_cast<double>(engine_() >> 5U);
    const auto low = static_cast<double>(engine_() >> 6U);
    return (high * 0x1p26 + low) / 0x1p53;
  }
  double normal() {
    const double radius = std::sqrt(-2 * std::log1p(-uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  static uint32_t seed_of(const Task& task) {
    if (task.attribute("seed") == nullptr) return std::random_device()();
    return task.get_int("seed", std::bit_cast<uint32_t>(task.get_float("seed")));
  }

  std::mt19937 engine_;
};

void random_uniform(const Task& task) {
  const DType dtype = task.output(0).dtype();
  const double low = task.get_float("low");
  const double high = task.get_float("high");
  Random random(task);
  Reals values(count(task.output(0)));
  for (double& value : values) {
    value = low + (high - low) * random.uniform();
    // Rounding to a narrow dtype must not reach the open end.
    if (round_to(dtype, value) >= high) value = low;
  }
  write(task.output(0), values);
}

void random_normal(const Task& task) {
  const double mean = task.get_float("mean");
  const double scale = task.get_float("scale");
  Random random(task);
  Reals values(count(task.output(0)));
  for (double& value : values) value = mean + scale * random.normal();
  write(task.output(0), values);
}

void bernoulli(const Task& task) {
  Random random(task);
  Reals values = reals(task.input(0));
  for (double& value : values) value = random.uniform() < value ? 1 : 0;
  write(task.output(0), values);
}

void multinomial(const Task& task) {
  const Value y = task.output(0);
  const Index classes = task.input(0).dim(1);
  if (classes == 0) invalid("there are no classes to draw from");
  Random random(task);
  Reals bounds(classes);
  for (Index row = 0; row < y.dim(0); ++row) {
    load(task.input(0), row * classes, classes, bounds.data());
    log_softmax(bounds);
    double total = 0;
    for (double& bound : bounds) bound = total += std::exp(bound);
    for (Index i = 0; i < y.dim(1); ++i) {
      const double point = random.uniform() * total;
      const Index drawn =
          std::upper_bound(bounds.begin(), bounds.end() - 1, point) - bounds.begin();
      store(y, row * y.dim(1) + i, 1, &drawn);
    }
  }
}

void dropout(const Task& task) {
  const double ratio = int_scalar(task.input(2)) != 0 ? real_scalar(task.input(1), 0.5) : 0;
  if (!(ratio >= 0 && ratio < 1)) invalid("ratio " + std::to_string(ratio) + " is outside [0, 1)");
  Random random(task);
  Reals values = reals(task.input(0));
  Ints kept;
  for (double& value : values) {
    kept.push_back(random.uniform() >= ratio ? 1 : 0);
    value *= static_cast<double>(kept.back()) / (1 - ratio);
  }
  write(task.output(0), values);
  write(task.output(1), kept);
}

}  // namespace

void add_random(Kernels& kernels) {
  kernels.add("Bernoulli", bernoulli);
  kernels.add("Dropout", dropout);
  kernels.add("Multinomial", multinomial);
  kernels.add("RandomNormal", random_normal);
  kernels.add("RandomNormalLike", random_normal);
  kernels.add("RandomUniform", random_uniform);
  kernels.add("RandomUniformLike", random_uniform);
}

}  // namespace reference
