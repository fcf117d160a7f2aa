// The notation in which cases are written, and in which a failure shows them:
//
//     x = f32[N,16]; MatMul(x, const f32[16,16]); Add($, x); Softmax($) axis=0
//
// A step is `[names =] Op(operands) [attribute=value]...` or `name = tensor`. An operand is a name,
// `$` (the first result of the step before), `_` (left out), `{1,2}` (a constant list of i64) or a
// tensor. A tensor is an input unless it is `const`. Its dimensions B, N and M change from run to
// run. Its elements are random, within `~low:high` if that follows, or else `={...}` repeated, or
// `@{...}`, which has one value for each run. The outputs are the results that no step reads, and
// those whose name starts with `!`. One whose name starts with `?` may hold anything.
#pragma once

#include <backplane/backplane.hpp>
#include <random>
#include <string>
#include <vector>

namespace backplane::conformance {

/// A case as a model, and the means to make its inputs.
class Script {
 public:
  /// The runs needed to see each shape, return to the first, and repeat it.
  static constexpr size_t kRounds = 5;

  /// The same text always gives the same numbers. Throws if it is malformed.
  explicit Script(const std::string& text);

  const Model& model() const { return model_; }
  size_t num_nodes() const { return num_nodes_; }
  bool changes_shape() const { return changes_shape_; }
  /// Whether the op defines the elements of this output.
  bool is_defined(size_t output) const { return defined_[output]; }
  /// New values, with the shapes of this round.
  Inputs inputs(size_t round);

 private:
  class Parser;

  struct TensorSpec {
    std::string name;
    DType dtype = DType::f32;
    std::vector<std::string> dims;
    double low = 0;
    double high = 0;
    std::vector<double> cycle;
    std::vector<double> by_round;
  };

  std::vector<double> values(const TensorSpec& spec, size_t count);

  std::mt19937 random_;
  Model model_;
  std::vector<TensorSpec> inputs_;
  std::vector<bool> defined_;
  size_t num_nodes_ = 0;
  bool changes_shape_ = false;
};

}  // namespace backplane::conformance
