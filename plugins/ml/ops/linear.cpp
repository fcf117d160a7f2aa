// LinearRegressor and LinearClassifier. Their coefficients are [score][feature].
#include "ml/base/scores.hpp"
#include "ml/ops/ops.hpp"

namespace ml {
namespace {

constexpr const char* kLabels = "classlabels_ints";

class Linear {
 protected:
  Linear(const bp::Call& call, size_t scores)
      : transform_(read_transform(call)),
        weights_(call.get_floats("coefficients").to_vector()),
        intercepts_(call.get_floats("intercepts").to_vector()) {
    intercepts_.resize(scores);
  }

  static void check_weights(const bp::Call& call, size_t scores) {
    const size_t weights = call.get_floats("coefficients").size();
    const size_t intercepts = call.get_floats("intercepts").size();
    if (intercepts > 0) require_size("intercepts", intercepts, scores);
    if (weights == 0 || weights % scores != 0) {
      bp::invalid("the length of coefficients is " + std::to_string(weights) +
                  ", and must be a positive multiple of " + std::to_string(scores));
    }
    require_features(call.input(0), weights / scores);
  }

  /// Calls `finish(row, scores)` with each row's raw scores, which it may change.
  template <class Finish>
  void each_row(const bp::Call& call, const Finish& finish) const {
    const bp::Value x = call.input(0);
    const size_t width = x.dim(-1);
    for_ranges(call, row_count(x), weights_.size(), [&](size_t first, size_t last) {
      std::vector<float> buffer, scores(intercepts_.size());
      for (size_t row = first; row < last; ++row) {
        const float* features = float_row(x, row, buffer);
        for (size_t k = 0; k < scores.size(); ++k) {
          scores[k] = dot(features, &weights_[k * width], width) + intercepts_[k];
        }
        finish(row, scores);
      }
    });
  }

  void write(const std::vector<float>& scores, float* all, size_t row) const {
    float* own = all + (row * scores.size());
    std::copy(scores.begin(), scores.end(), own);
    transform_row(transform_, own, scores.size());
  }

  Transform transform_;

 private:
  std::vector<float> weights_, intercepts_;
};

class LinearRegressor : Linear {
 public:
  static void infer(bp::Call& call) {
    require_operands(call);
    const size_t targets = positive(call, "targets", 1);
    describe(call, 0, DType::f32, {row_count(call.input(0)), static_cast<int64_t>(targets)});
    check_weights(call, targets);
  }

  explicit LinearRegressor(bp::Call& call) : Linear(call, positive(call, "targets", 1)) {}

  void run(bp::Call& call) const {
    auto* y = call.output(0).data<float>();
    each_row(call, [&](size_t row, const std::vector<float>& scores) { write(scores, y, row); });
  }
};

class LinearClassifier : Linear {
 public:
  static void infer(bp::Call& call) {
    require_operands(call, 1, 2);
    const int64_t rows = row_count(call.input(0));
    check_weights(call, score_count(call));
    describe(call, 0, DType::i64, {rows});
    describe(call, 1, DType::f32, {rows, static_cast<int64_t>(class_count(call, kLabels))});
  }

  explicit LinearClassifier(bp::Call& call)
      : Linear(call, score_count(call)), labels_(class_labels(call, kLabels)) {}

  void run(bp::Call& call) const {
    auto* y = call.output(0).data<int64_t>();
    auto* z = call.output(1).data<float>();
    each_row(call, [&](size_t row, const std::vector<float>& scores) {
      const bool binary = scores.size() < labels_.size();
      const size_t best = binary ? size_t{scores[0] > 0}
                                 : std::max_element(scores.begin(), scores.end()) - scores.begin();
      if (y != nullptr) y[row] = labels_[best];
      if (z == nullptr) return;
      if (!binary) return write(scores, z, row);
      write_both_scores(transform_, Scale::probability, scores[0], z + (2 * row));
    });
  }

 private:
  /// Two classes may share one row of coefficients.
  static size_t score_count(const bp::Call& call) {
    const size_t classes = class_count(call, kLabels);
    return classes == 2 && call.get_floats("intercepts").size() == 1 ? 1 : classes;
  }

  std::vector<int64_t> labels_;
};

}  // namespace

void declare_linear(bp::Plugin& plugin) {
  declare<LinearClassifier>(plugin, "LinearClassifier");
  declare<LinearRegressor>(plugin, "LinearRegressor");
}

}  // namespace ml
