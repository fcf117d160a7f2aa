#include "ml/base/scores.hpp"

#include <numbers>
#include <numeric>

namespace ml {
namespace {

template <class Real>
Real sigmoid(Real x) {
  const Real small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

/// By Winitzki's approximation of the inverse error function, which ONNX Runtime and ONNX's
/// reference both use. It is up to 0.2% from the exact value.
double probit(double p) {
  constexpr double kA = 0.147;
  const double log = std::log(4 * p * (1 - p));
  const double middle = (2 / (std::numbers::pi * kA)) + (log / 2);
  const double size = std::sqrt(2 * (std::sqrt((middle * middle) - (log / kA)) - middle));
  return p < 0.5 ? -size : size;
}

template <class Real>
void softmax(Real* scores, size_t count, bool keep_zeros) {
  constexpr Real kZero = 1e-7F;
  const Real largest = *std::max_element(scores, scores + count);
  Real sum = 0;
  for (size_t i = 0; i < count; ++i) {
    const bool kept = keep_zeros && std::abs(scores[i]) <= kZero;
    scores[i] = kept ? 0 : std::exp(scores[i] - largest);
    sum += scores[i];
  }
  for (size_t i = 0; i < count; ++i) scores[i] /= sum;
}

}  // namespace

Transform read_transform(const bp::Node& node) {
  return static_cast<Transform>(
      choice(node, "post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

template <class Real>
void transform_row(Transform transform, Real* scores, size_t count) {
  if (transform == Transform::probit) {
    for (size_t i = 0; i < count; ++i) scores[i] = static_cast<Real>(probit(scores[i]));
  } else if (count > 1 && transform == Transform::logistic) {
    for (size_t i = 0; i < count; ++i) scores[i] = sigmoid(scores[i]);
  } else if (count > 1 && transform != Transform::none) {
    softmax(scores, count, transform == Transform::softmax_zero);
  }
}

template void transform_row(Transform, float*, size_t);
template void transform_row(Transform, double*, size_t);

void write_both_scores(Transform transform, Scale scale, float score, float* both) {
  const bool negated = transform == Transform::logistic || scale == Scale::margin;
  both[0] = negated ? -score : 1 - score;
  both[1] = score;
  if (transform == Transform::logistic || transform == Transform::probit) {
    transform_row(transform, both, 2);
  }
}

float logistic(float x) { return sigmoid(x); }

size_t class_count(const bp::Node& node, const char* ints) {
  const size_t strings = node.get_strings("classlabels_strings").size();
  const size_t count = strings > 0 ? strings : node.get_ints(ints).size();
  if (count == 0) bp::invalid(std::string("it needs classlabels_strings or ") + ints);
  return count;
}

std::vector<int64_t> class_labels(const bp::Node& node, const char* ints) {
  std::vector<int64_t> labels(class_count(node, ints));
  if (node.get_strings("classlabels_strings").empty()) return node.get_ints(ints).to_vector();
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

}  // namespace ml
