// TreeEnsembleRegressor, TreeEnsembleClassifier and TreeEnsemble: from scores to outputs.
#include "ml/base/scores.hpp"
#include "ml/ops/ops.hpp"
#include "ml/trees/forest.hpp"

namespace ml {
namespace {

constexpr const char* kLabels = "classlabels_int64s";

template <class Enum>
Enum numbered(const bp::Node& node, const char* name, Enum absent, Enum last) {
  const int64_t number = node.get_int(name, static_cast<int64_t>(absent));
  if (number < 0 || number > static_cast<int64_t>(last)) {
    bp::invalid(std::string(name) + " cannot be " + std::to_string(number));
  }
  return static_cast<Enum>(number);
}

/// Also TreeEnsemble, whose result has its input's dtype.
class Regressor {
 public:
  static void infer(bp::Call& call) {
    require_operands(call);
    const bp::Value x = call.input(0);
    describe(call, 0, call.op() == "TreeEnsemble" ? x.dtype() : DType::f32,
             {row_count(x), static_cast<int64_t>(positive(call, "n_targets", 1))});
  }

  explicit Regressor(bp::Call& call) : targets_(positive(call, "n_targets", 1)) {
    Ensemble ensemble;
    if (call.op() == "TreeEnsemble") {
      ensemble = read_by_positions(call, targets_);
      ensemble.aggregate = numbered(call, "aggregate_function", Aggregate::sum, Aggregate::max);
      transform_ = numbered(call, "post_transform", Transform::none, Transform::probit);
    } else {
      ensemble = read_by_ids(call, "target_", targets_);
      ensemble.aggregate =
          static_cast<Aggregate>(position(call.get_string("aggregate_function", "SUM"),
                                          {"AVERAGE", "SUM", "MIN", "MAX"}, "aggregate_function"));
      transform_ = read_transform(call);
      base_ = reals(call, "base_values");
      if (!base_.empty()) require_size("base_values", base_.size(), targets_);
    }
    forest_ = Forest::make(ensemble, call.input(0).dtype());
  }

  Tasks specialize(bp::Call& call) const { return forest_->divide(call); }

  void run(bp::Call& call, const Tasks& tasks) const {
    if (call.output(0).dtype() == DType::f64) return write<double>(call, tasks);
    write<float>(call, tasks);
  }

 private:
  template <class Real>
  void write(const bp::Call& call, const Tasks& tasks) const {
    forest_->score(call, tasks,
                   [this, y = call.output(0).data<Real>()](size_t row, const double* scores) {
                     Real* own = y + (row * targets_);
                     for (size_t k = 0; k < targets_; ++k) {
                       own[k] = static_cast<Real>(scores[k] + (base_.empty() ? 0 : base_[k]));
                     }
                     transform_row(transform_, own, targets_);
                   });
  }

  size_t targets_;
  Transform transform_;
  std::vector<double> base_;
  std::unique_ptr<const Forest> forest_;
};

class Classifier {
 public:
  static void infer(bp::Call& call) {
    require_operands(call, 1, 2);
    const int64_t rows = row_count(call.input(0));
    describe(call, 0, DType::i64, {rows});
    describe(call, 1, DType::f32, {rows, static_cast<int64_t>(class_count(call, kLabels))});
  }

  explicit Classifier(bp::Call& call)
      : labels_(class_labels(call, kLabels)),
        transform_(read_transform(call)),
        base_(reals(call, "base_values")) {
    if (base_.size() > labels_.size()) require_size("base_values", base_.size(), labels_.size());
    const Ensemble ensemble = read_by_ids(call, "class_", labels_.size());
    forest_ = Forest::make(ensemble, call.input(0).dtype());
    if (labels_.size() == 2) note_sole_class(ensemble.votes);
  }

  Tasks specialize(bp::Call& call) const { return forest_->divide(call); }

  void run(bp::Call& call, const Tasks& tasks) const {
    auto* y = call.output(0).data<int64_t>();
    auto* z = call.output(1).data<float>();
    const auto finish = [&](size_t row, double* scores) {
      for (size_t k = 0; k < base_.size(); ++k) {
        if (!sole_ || k == *sole_) scores[k] += base_[k] + 0;
      }
      if (y != nullptr) y[row] = labels_[best_class(scores)];
      if (z != nullptr) write_scores(scores, z + (row * labels_.size()));
    };
    forest_->score(call, tasks, std::cref(finish));
  }

 private:
  /// Exporters give a binary classifier the weights of one class, mostly under the id 0, and mean
  /// the second by it. Only their signs and the transform tell a probability from a margin.
  void note_sole_class(const std::vector<Vote>& votes) {
    const auto differs = [&](const Vote& vote) { return vote.target != votes[0].target; };
    if (votes.empty() || std::any_of(votes.begin(), votes.end(), differs)) return;
    sole_ = votes[0].target;
    const auto negative = [](const Vote& vote) { return vote.weight < 0; };
    if (transform_ != Transform::logistic && std::none_of(votes.begin(), votes.end(), negative)) {
      scale_ = Scale::probability;
    }
  }

  /// Scores are compared in f32, so that votes which tie are not parted by their weights' rounding.
  /// A class without a vote does not win.
  size_t best_class(const double* scores) const {
    if (sole_) return static_cast<float>(scores[*sole_]) > (scale_ == Scale::margin ? 0 : 0.5F);
    size_t best = 0;
    float highest = -INFINITY;
    for (size_t k = 0; k < labels_.size(); ++k) {
      const auto score = static_cast<float>(scores[k]);
      if (score > highest && (scores[k] != 0 || !std::signbit(scores[k]))) {
        best = k;
        highest = score;
      }
    }
    return best;
  }

  void write_scores(const double* scores, float* z) const {
    if (sole_ == 0U && base_.size() < 2) {
      return write_both_scores(transform_, scale_, static_cast<float>(scores[0] + 0), z);
    }
    for (size_t k = 0; k < labels_.size(); ++k) z[k] = static_cast<float>(scores[k] + 0);
    transform_row(transform_, z, labels_.size());
  }

  std::vector<int64_t> labels_;
  Transform transform_;
  std::vector<double> base_;
  std::unique_ptr<const Forest> forest_;
  std::optional<uint32_t> sole_;  ///< Of two classes, the only one with votes.
  Scale scale_ = Scale::margin;
};

}  // namespace

void declare_ensembles(bp::Plugin& plugin) {
  declare<Classifier>(plugin, "TreeEnsembleClassifier");
  declare<Regressor>(plugin, "TreeEnsembleRegressor");
  declare<Regressor>(plugin, "TreeEnsemble", {DType::f32, DType::f64});
}

}  // namespace ml
