// Attention's queries, keys and values as three bands of columns of one matrix: either three
// linear layers of one input, run as one product, or the parts of a Split, read where they are.
#pragma once

#include <array>
#include <optional>

#include "ops/product.hpp"

namespace bp_cuda {

/// Where the rows of one of attention's 3-D inputs are.
struct Band {
  void* data;
  int64_t row_stride;  // In elements.
};

class Projections {
 public:
  /// The nodes before an Attention that can join it; none if neither pattern is there.
  static std::vector<int32_t> match(const Matcher& matcher, int32_t attention);

  struct Plan {
    std::optional<Product> product;
    size_t result = 0;
  };

  /// In `prepare`. Packs the layers' weights side by side.
  Projections(bp::Call& call, const Matcher& matcher, int32_t attention);
  Plan specialize(bp::Call& call) const;
  /// Queues the product, if there is one.
  std::array<Band, 3> run(bp::Call& call, const Plan& plan) const;

 private:
  void pack(bp::Call& call, const Matcher& matcher, const std::array<Linear, 3>& layers);

  int32_t input_ = -1;  // Of the layers, or of the Split.
  std::array<int64_t, 3> first_column_{};
  int64_t columns_ = 0;
  int64_t depth_ = 0;
  bool tf32_;
  Weights weights_, bias_;
};

}  // namespace bp_cuda
