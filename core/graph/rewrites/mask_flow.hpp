// What is sure about the values that a graph computes from a padding mask of [batch, length].
#pragma once

#include <unordered_map>

#include "graph/graph.hpp"

namespace bp {

/// Bounds on some numbers, none of which is NaN. False is 0 and true is 1.
struct Interval {
  double low = 0;
  double high = 0;

  bool is(double number) const { return low == number && high == number; }
};

/// Names an axis in a way that views do not change: an element's index along it is
/// `flat index / stride % extent`.
struct Coordinate {
  Dim stride;
  Dim extent;

  bool operator==(const Coordinate&) const = default;
};

Coordinate coordinate_of(const Dims& shape, size_t axis);

/// Which position of the mask each element of a value goes with.
struct Tie {
  Coordinate row;  ///< Means nothing if the batch is the constant 1.
  Coordinate position;

  bool same(const Tie& other) const {
    return position == other.position && (row.extent == 1 || row == other.row);
  }
};

struct MaskFacts {
  Interval real;           ///< Of the elements whose position is real.
  Interval padded;         ///< Of those where the mask is 0.
  std::optional<Tie> tie;  ///< Without one, the two are equal and hold for every element.
};

/// Follows a mask through the views, arithmetic, logic and lookups that exporters make of it.
/// It looks back from each value that it is asked about, so it reads no weights.
class MaskFlow {
 public:
  /// A position counts as real if the mask lies in `real`. Nothing is said of other positions.
  MaskFlow(const Graph& graph, ValueId mask, Interval real);

  /// The facts of a value as it is broadcast to `shape`; nothing if it has no bounds.
  std::optional<MaskFacts> facts(ValueId value, const Dims& shape);

 private:
  /// An integer tensor whose elements are a sum of coordinates, each times a factor.
  struct Term {
    Coordinate coordinate;
    Dim factor;
  };
  using Terms = std::vector<Term>;

  const Dims* shape_of(ValueId value) const;
  std::optional<MaskFacts> own_facts(ValueId value);
  std::optional<MaskFacts> derive(const Node& node, const Dims& shape);
  std::optional<MaskFacts> combine(const Node& node, const Dims& shape);
  std::optional<MaskFacts> look_up(const Node& node);
  std::optional<Terms> terms(ValueId value, const Dims& shape);
  std::optional<Terms> derive_terms(const Node& node, const Dims& shape);
  std::optional<Terms> flat_indices(const Node& lookup);
  static std::optional<Terms> fit_terms(std::span<const double> numbers, const Dims& shape);
  /// The node that makes the value as its first output; null if there is none to look at.
  const Node* maker_of(ValueId value) const;

  const Graph& graph_;
  Uses uses_;
  std::unordered_map<ValueId, std::optional<MaskFacts>> facts_;
  std::unordered_map<ValueId, std::optional<Terms>> terms_;
  int depth_ = 0;  ///< Of the calls that are looking back.
};

}  // namespace bp
