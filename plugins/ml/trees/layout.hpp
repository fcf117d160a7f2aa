// Trees in the form that is walked, where every step is `at = next + (key > threshold)`.
//
// A key is a feature as an unsigned integer of the same order. Each feature has up to two columns
// of keys, in which NaN is the least or the greatest, so a missing value needs no test of its own.
// A test of equality or membership is a binary search of such steps. A leaf steps to itself.
#pragma once

#include <bit>
#include <limits>

#include "ml/trees/ensemble.hpp"

namespace ml {

/// Rows, or trees, that are walked together, so that their loads overlap. The keys of so many rows
/// are a tile: [column][lane].
constexpr size_t kLanes = 8;

template <class Real>
using KeyOf = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

/// For a number, a key between the least and the greatest. Both zeros have the same.
template <class Real>
KeyOf<Real> to_key(Real x) {
  using Key = KeyOf<Real>;
  constexpr unsigned kSign = (8 * sizeof(Key)) - 1;
  const auto bits = std::bit_cast<Key>(x + Real{0});
  return bits ^ ((Key{0} - (bits >> kSign)) | (Key{1} << kSign));
}

/// `Real` is the type in which features are compared.
template <class Real>
struct Layout {
  using Key = KeyOf<Real>;

  struct Step {
    /// No key of column 0 is above it, so a leaf keeps its result here: its weight's bits if
    /// `starts` is empty, and otherwise its index into that.
    Key threshold;
    uint32_t column;  ///< Where the column starts in a tile. 0 for a leaf.
    uint32_t next;    ///< The first of two adjacent steps.
  };
  struct Tree {
    uint32_t root;  ///< It comes after the tree's other steps.
    uint32_t depth;
    uint32_t target;  ///< Of all its leaves, if `starts` is empty.
  };
  struct Column {
    uint32_t feature;
    Key missing;
  };

  std::vector<Step> steps;
  std::vector<Tree> trees;
  std::vector<Column> columns;  ///< Those after column 0, which holds zeros.
  size_t features = 0;          ///< The least that a row must have.
  /// Each leaf's first vote, and then the end. Empty if scores are sums and each tree has one
  /// target.
  std::vector<uint32_t> starts;
  std::vector<Vote> votes;
  /// Whether every leaf votes for every target. Zeros are then left out of sums.
  bool dense = false;
};

/// For f32 and f64.
template <class Real>
Layout<Real> lay_out(const Ensemble& ensemble);

}  // namespace ml
