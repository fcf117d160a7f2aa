// SVMRegressor and SVMClassifier, in LIBSVM's layout: support vectors are [vector][feature], and
// grouped by class. Without support vectors, the coefficients are those of a linear model.
#include "ml/base/scores.hpp"
#include "ml/ops/ops.hpp"

namespace ml {
namespace {

constexpr const char* kLabels = "classlabels_ints";

/// The kernel function, and the vectors that it compares each row with.
class Vectors {
 public:
  /// `count` is 0 for a linear model, whose `rows` of coefficients are then the vectors.
  Vectors(const bp::Call& call, size_t count, size_t rows)
      : count_(count > 0 ? count : rows),
        elements_(call.get_floats(count > 0 ? "support_vectors" : "coefficients").to_vector()) {
    if (elements_.empty() || elements_.size() % count_ != 0) {
      bp::invalid(std::string("the length of ") + (count > 0 ? "support_vectors" : "coefficients") +
                  " must be a positive multiple of " + std::to_string(count_));
    }
    if (count == 0) return;
    kind_ = static_cast<Kind>(choice(call, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}));
    const auto parameters = call.get_floats("kernel_params");
    if (parameters.empty()) return;
    require_size("kernel_params", parameters.size(), 3);
    gamma_ = parameters[0];
    offset_ = parameters[1];
    degree_ = parameters[2];
  }

  size_t count() const { return count_; }
  size_t width() const { return elements_.size() / count_; }

  /// Calls `finish(row, kernels, work)` with the kernel of each row and each vector. `work` is its
  /// thread's own.
  template <class Finish>
  void each_row(const bp::Call& call, const Finish& finish) const {
    constexpr size_t kCostOfFunction = 32;
    const bp::Value x = call.input(0);
    const size_t features = width();
    const size_t cost = count_ * (features + kCostOfFunction);
    for_ranges(call, row_count(x), cost, [&](size_t first, size_t last) {
      std::vector<float> buffer, kernels(count_), work;
      for (size_t row = first; row < last; ++row) {
        const float* own = float_row(x, row, buffer);
        for (size_t v = 0; v < count_; ++v) {
          kernels[v] = kernel(own, &elements_[v * features], features);
        }
        finish(row, kernels.data(), work);
      }
    });
  }

 private:
  enum class Kind { linear, polynomial, radial, sigmoid };

  float kernel(const float* a, const float* b, size_t features) const {
    if (kind_ == Kind::radial) {
      const auto square = [](float p, float q) { return (p - q) * (p - q); };
      return std::exp(-gamma_ * sum_of(a, b, features, square));
    }
    const float product = dot(a, b, features);
    if (kind_ == Kind::linear) return product;
    const float scaled = (gamma_ * product) + offset_;
    return kind_ == Kind::sigmoid ? std::tanh(scaled) : std::pow(scaled, degree_);
  }

  size_t count_;
  std::vector<float> elements_;
  Kind kind_ = Kind::linear;
  float gamma_ = 0, offset_ = 0, degree_ = 0;
};

/// In f64, since the terms are large and mostly cancel.
double weighted_sum(const float* weights, const float* kernels, size_t first, size_t last) {
  double sum = 0;
  for (size_t v = first; v < last; ++v) sum += double{weights[v]} * kernels[v];
  return sum;
}

float first_rho(const bp::Call& call) {
  if (call.get_floats("rho").empty()) bp::invalid("it needs rho");
  return call.get_float("rho");
}

/// As in ONNX Runtime, it has no post-transform.
class SvmRegressor {
 public:
  static void infer(bp::Call& call) {
    require_operands(call);
    describe(call, 0, DType::f32, {row_count(call.input(0)), 1});
  }

  explicit SvmRegressor(bp::Call& call)
      : vectors_(call, supports(call), 1),
        weights_(supports(call) > 0 ? call.get_floats("coefficients").to_vector()
                                    : std::vector{1.0F}),
        rho_(first_rho(call)),
        one_class_(call.get_int("one_class") != 0) {
    require_size("coefficients", weights_.size(), vectors_.count());
  }

  void run(bp::Call& call) const {
    require_features(call.input(0), vectors_.width());
    auto* y = call.output(0).data<float>();
    vectors_.each_row(call, [&](size_t row, const float* kernels, std::vector<float>& /*work*/) {
      const double score = weighted_sum(weights_.data(), kernels, 0, weights_.size()) + rho_;
      y[row] = static_cast<float>(one_class_ ? (score > 0 ? 1 : -1) : score);
    });
  }

 private:
  static size_t supports(const bp::Call& call) {
    return call.get_int("n_supports") == 0 ? 0 : positive(call, "n_supports", 0);
  }

  Vectors vectors_;
  std::vector<float> weights_;
  float rho_;
  bool one_class_;
};

/// Finds the classes' probabilities `p` from those of each pair, by the second method of Wu, Lin
/// and Weng (2004): it minimises p'Qp where p sums to 1. It stops where LIBSVM does, since that
/// shows in the third digit. `q` is [n][n], and `qp` has room for n.
void couple(const float* q, size_t n, float* qp, float* p) {
  constexpr size_t kRounds = 100;
  const float tolerance = 0.005F / static_cast<float>(n);
  std::fill_n(p, n, 1 / static_cast<float>(n));
  for (size_t round = 0; round < std::max(kRounds, n); ++round) {
    for (size_t i = 0; i < n; ++i) qp[i] = dot(q + (i * n), p, n);
    float objective = dot(p, qp, n);
    if (std::none_of(qp, qp + n, [&](float v) { return std::abs(v - objective) >= tolerance; })) {
      return;
    }
    for (size_t i = 0; i < n; ++i) {
      const float* line = q + (i * n);
      const float step = (objective - qp[i]) / line[i];
      const float total = 1 + step;
      objective = (objective + (step * ((step * line[i]) + (2 * qp[i])))) / (total * total);
      p[i] += step;
      for (size_t j = 0; j < n; ++j) {
        qp[j] = (qp[j] + (step * line[j])) / total;
        p[j] /= total;
      }
    }
  }
}

/// Each pair of classes has a classifier, in the order (0, 1), (0, 2) ... (1, 2). They vote.
class SvmClassifier {
 public:
  static void infer(bp::Call& call) {
    require_operands(call, 1, 2);
    const int64_t rows = row_count(call.input(0));
    const auto classes = static_cast<int64_t>(class_count(call, kLabels));
    const bool by_pair = starts(call).back() > 0 && call.get_floats("prob_a").empty();
    describe(call, 0, DType::i64, {rows});
    describe(call, 1, DType::f32,
             {rows, by_pair && classes > 2 ? classes * (classes - 1) / 2 : classes});
  }

  explicit SvmClassifier(bp::Call& call)
      : labels_(class_labels(call, kLabels)),
        starts_(starts(call)),
        vectors_(call, starts_.back(), labels_.size()),
        transform_(read_transform(call)),
        rho_{first_rho(call)} {
    if (starts_.back() == 0) return;
    const size_t classes = labels_.size();
    if (classes < 2) bp::invalid("it needs at least two classes");
    weights_ = call.get_floats("coefficients").to_vector();
    rho_ = call.get_floats("rho").to_vector();
    slopes_ = call.get_floats("prob_a").to_vector();
    offsets_ = call.get_floats("prob_b").to_vector();
    require_size("vectors_per_class", starts_.size() - 1, classes);
    require_size("coefficients", weights_.size(), (classes - 1) * vectors_.count());
    require_size("rho", rho_.size(), classes * (classes - 1) / 2);
    if (!slopes_.empty()) require_size("prob_a", slopes_.size(), rho_.size());
    require_size("prob_b", offsets_.size(), slopes_.size());
  }

  void run(bp::Call& call) const {
    require_features(call.input(0), vectors_.width());
    auto* y = call.output(0).data<int64_t>();
    auto* z = call.output(1).data<float>();
    const size_t columns = z == nullptr ? 0 : call.output(1).dim(1);
    vectors_.each_row(call, [&](size_t row, const float* kernels, std::vector<float>& work) {
      const size_t best = weights_.empty() ? score_classes(kernels, work) : vote(kernels, work);
      if (y != nullptr) y[row] = labels_[best];
      if (z != nullptr) write_scores(work, z + (row * columns), columns);
    });
  }

 private:
  /// The first vector of each class, and then the number of vectors.
  static std::vector<size_t> starts(const bp::Call& call) {
    std::vector<size_t> result{0};
    for (const int64_t count : call.get_ints("vectors_per_class")) {
      if (count < 0 || count > INT32_MAX) {
        bp::invalid("vectors_per_class has " + std::to_string(count));
      }
      result.push_back(result.back() + count);
    }
    return result;
  }

  size_t score_classes(const float* kernels, std::vector<float>& scores) const {
    scores.assign(kernels, kernels + labels_.size());
    for (float& score : scores) score += rho_[0];
    return std::max_element(scores.begin(), scores.end()) - scores.begin();
  }

  /// Leaves the pairs' margins at the start of `work`. Row j - 1 of the coefficients holds those of
  /// class i against a later class j, and row i those of j against i.
  size_t vote(const float* kernels, std::vector<float>& work) const {
    const size_t classes = labels_.size();
    work.assign(rho_.size() + classes, 0);
    float* votes = &work[rho_.size()];
    const auto part = [&](size_t line, size_t of) {
      return weighted_sum(&weights_[line * vectors_.count()], kernels, starts_[of],
                          starts_[of + 1]);
    };
    for (size_t i = 0, pair = 0; i < classes; ++i) {
      for (size_t j = i + 1; j < classes; ++j, ++pair) {
        const double margin = part(j - 1, i) + part(i, j) + rho_[pair];
        work[pair] = static_cast<float>(margin);
        ++votes[margin > 0 ? i : j];
      }
    }
    return std::max_element(votes, votes + classes) - votes;
  }

  void write_scores(std::vector<float>& work, float* scores, size_t columns) const {
    if (!slopes_.empty()) {
      write_probabilities(work, scores);
    } else if (!weights_.empty() && labels_.size() == 2) {
      const Scale scale = transform_ == Transform::none ? Scale::margin : Scale::probability;
      return write_both_scores(transform_, scale, work[0], scores);
    } else {
      std::copy_n(work.begin(), columns, scores);
    }
    transform_row(transform_, scores, columns);
  }

  void write_probabilities(std::vector<float>& work, float* probabilities) const {
    constexpr float kLeast = 1e-7F;
    const size_t n = labels_.size();
    work.resize(rho_.size());
    work.resize(rho_.size() + (n * n) + n);
    float* q = &work[rho_.size()];
    for (size_t i = 0, pair = 0; i < n; ++i) {
      for (size_t j = i + 1; j < n; ++j, ++pair) {
        const float platt = logistic(-((work[pair] * slopes_[pair]) + offsets_[pair]));
        const float wins = std::clamp(platt, kLeast, 1 - kLeast);
        q[(i * n) + i] += (1 - wins) * (1 - wins);
        q[(j * n) + j] += wins * wins;
        q[(i * n) + j] = q[(j * n) + i] = -wins * (1 - wins);
      }
    }
    couple(q, n, q + (n * n), probabilities);
  }

  std::vector<int64_t> labels_;
  std::vector<size_t> starts_;
  Vectors vectors_;
  Transform transform_;
  std::vector<float> rho_;
  std::vector<float> weights_;  ///< Empty for a linear model.
  std::vector<float> slopes_, offsets_;
};

}  // namespace

void declare_svm(bp::Plugin& plugin) {
  declare<SvmClassifier>(plugin, "SVMClassifier");
  declare<SvmRegressor>(plugin, "SVMRegressor");
}

}  // namespace ml
