// The convolutions that run on oneDNN: those whose weights change, and rare grouped and transposed
// ones.
#pragma once

#include "base/onednn.hpp"
#include "base/window.hpp"
#include "conv/match.hpp"

namespace backplane::cpu {

class GeneralConvolution {
 public:
  struct Plan {
    onednn::Primitive primitive;
    onednn::Layout x;
    onednn::Layout stored;  ///< Of the weights, as ONNX has them.
    onednn::Layout weights;
    onednn::Layout bias;
    onednn::Layout y;
    WeightBuffer packed;  ///< Null if the weights are packed into scratch memory on each run.
    size_t weights_scratch = 0;
    size_t scratch = 0;
  };

  static void check(bp::Call& call);
  explicit GeneralConvolution(bp::Call& call);
  Plan specialize(bp::Call& call) const;
  void run(bp::Call& call, const Plan& plan) const;

 private:
  onednn::Primitive make_primitive(const bp::Call& call, const Plan& plan,
                                   const onednn::Layout& weights) const;

  int32_t residual_ = -1;
  int32_t y_ = -1;
  Activation activation_;
};

/// The window of a Conv or one of its kin. Sizes that are not known yet are -1.
Window window_of(bp::Node node, bp::Value weights);

}  // namespace backplane::cpu
