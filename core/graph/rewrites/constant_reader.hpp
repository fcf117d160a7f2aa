// The numbers in float constants, for a change that is right only while they stay in range.
#pragma once

#include <cmath>
#include <functional>
#include <map>

#include "graph/graph.hpp"

namespace bp {

/// A constant with at most this many elements takes no time to speak of to read.
constexpr size_t kQuickToRead = size_t{1} << 16U;

/// The ends of the range of some numbers' absolute values. Zeros, infinities and NaN are left out.
struct Magnitudes {
  double smallest = INFINITY;
  double largest = 0;
};

/// Below this, a float dtype holds numbers with fewer digits.
double smallest_normal(DType dtype);

/// One for each index along `axis` of a stored float constant, or one for all of it.
std::vector<Magnitudes> scan_magnitudes(const Constant& constant, std::optional<size_t> axis);

/// The number that a ConstantOfShape of floats repeats.
double fill_of(const Node& constant_of_shape);

/// A constant whose file is missing reads as ones: a plan can be made without it, but never runs.
class ConstantReader {
 public:
  /// Gives the node that makes a value, or null.
  using Producer = std::function<const Node*(ValueId)>;

  ConstantReader(const Graph& graph, Producer producer)
      : graph_(graph), producer_(std::move(producer)) {}

  /// The elements of a constant that is quick to read, and is stored or made by a little plain
  /// arithmetic. Each step is rounded as its kernel would round it.
  std::optional<std::vector<double>> elements(ValueId value) const;
  /// Whether `elements` gives any, and all are finite.
  bool is_finite(ValueId value) const;
  /// Bounds for a constant of any size, which may have been moved, cast or scaled.
  std::optional<Magnitudes> magnitudes(ValueId value) const;

 private:
  std::optional<std::vector<double>> elements(ValueId value, int& budget) const;
  std::optional<Magnitudes> magnitudes(ValueId value, int& budget) const;

  const Graph& graph_;
  Producer producer_;
  mutable std::map<ValueId, Magnitudes> scanned_;  ///< Many slices may lead to one constant.
};

}  // namespace bp
