// From a model's raw scores to its outputs: post-transforms and class labels.
#pragma once

#include "ml/base/attributes.hpp"

namespace ml {

/// With the numbers that TreeEnsemble gives them.
enum class Transform { none, softmax, logistic, softmax_zero, probit };

/// From the string attribute `post_transform`.
Transform read_transform(const bp::Node& node);

/// Transforms one row, of f32 or f64. As in ONNX Runtime, only `probit` changes a lone score.
template <class Real>
void transform_row(Transform transform, Real* scores, size_t count);

/// What a binary classifier's one score is, which decides the score of the other class.
enum class Scale { probability, margin };
/// Writes the scores of both classes, from that of the second.
void write_both_scores(Transform transform, Scale scale, float score, float* both);

float logistic(float x);

/// The number of classes: those of `classlabels_strings`, or else of the attribute `ints`.
size_t class_count(const bp::Node& node, const char* ints);
/// What to output for each class. A tensor cannot hold strings, so those go by their positions.
std::vector<int64_t> class_labels(const bp::Node& node, const char* ints);

}  // namespace ml
