// Which products `precision=int8` quantises.
#pragma once

#include "route/plan.hpp"

namespace bp {

/// What became of one graph's f32 matrix products.
class Int8Choices {
 public:
  /// Rewrites the graph, before it is placed. Does nothing under another precision.
  Int8Choices(Graph& graph, const PlanRequest& request);

  bool quantized_any() const { return quantized_any_; }
  /// Gives each product's placement the reason, unless it has one.
  void explain(GraphPlan& plan) const;

 private:
  std::map<std::string, std::string> reasons_;  ///< By node.
  bool quantized_any_ = false;
};

/// The note for a plan in which nothing was quantised.
std::string int8_has_no_effect(const Target& first);

}  // namespace bp
