// Ops that scale, fill in, pick and join features.
#include "ml/base/scores.hpp"
#include "ml/ops/ops.hpp"

namespace ml {
namespace {

/// The last dimension, where a scalar is one feature.
size_t width_of(bp::Value x) { return x.rank() == 0 ? 1 : x.dim(-1); }

/// Fails unless the attribute has one value for all features, or one for each.
void require_per_feature(bp::Value x, const char* name, size_t size) {
  if (size == 0) bp::invalid(std::string("it needs ") + name);
  if (size > 1 && (x.rank() == 0 || x.dim(-1) >= 0)) require_size(name, size, width_of(x));
}

/// Calls `body(index, feature)` for each element of input 0.
template <class Body>
void each_element(const bp::Call& call, const Body& body) {
  const size_t width = width_of(call.input(0));
  for_ranges(call, call.input(0).size() / width, width, [&](size_t first, size_t last) {
    for (size_t row = first; row < last; ++row) {
      for (size_t feature = 0; feature < width; ++feature) body((row * width) + feature, feature);
    }
  });
}

/// A list with one value for all features, or one for each.
template <class T>
auto per_feature(bp::Span<const T> values) {
  return [first = values.data(), step = size_t{values.size() > 1}](size_t feature) {
    return first[feature * step];
  };
}

struct Scaler {
  static void infer(bp::Call& call) {
    require_operands(call);
    for (const char* name : {"offset", "scale"}) {
      require_per_feature(call.input(0), name, call.get_floats(name).size());
    }
    describe_if_ranked(call, DType::f32, bp::shape_of(call.input(0)));
  }

  void run(bp::Call& call) const {
    const auto offset = per_feature(call.get_floats("offset"));
    const auto scale = per_feature(call.get_floats("scale"));
    auto* y = call.output(0).data<float>();
    with_elements(call.input(0), [&](const auto* x) {
      each_element(call, [=](size_t i, size_t feature) {
        y[i] = static_cast<float>((x[i] - offset(feature)) * scale(feature));
      });
    });
  }
};

struct Imputer {
  static void infer(bp::Call& call) {
    require_operands(call);
    const bp::Value x = call.input(0);
    if (x.dtype() == DType::i32 || x.dtype() == DType::i64) {
      require_per_feature(x, "imputed_value_int64s", call.get_ints("imputed_value_int64s").size());
    } else {
      require_per_feature(x, "imputed_value_floats",
                          call.get_floats("imputed_value_floats").size());
    }
  }

  void run(bp::Call& call) const {
    with_elements(call.input(0), [&]<class T>(const T* x) {
      T* y = call.output(0).data<T>();
      if constexpr (std::is_integral_v<T>) {
        const auto value = per_feature(call.get_ints("imputed_value_int64s"));
        const int64_t missing = call.get_int("replaced_value_int64");
        each_element(call, [=](size_t i, size_t feature) {
          y[i] = x[i] == missing ? static_cast<T>(value(feature)) : x[i];
        });
      } else {
        const auto value = per_feature(call.get_floats("imputed_value_floats"));
        const float missing = call.get_float("replaced_value_float");
        each_element(call, [=](size_t i, size_t feature) {
          y[i] = (std::isnan(missing) ? std::isnan(x[i]) : x[i] == missing) ? value(feature) : x[i];
        });
      }
    });
  }
};

struct Binarizer {
  static void infer(bp::Call& call) { require_operands(call); }

  void run(bp::Call& call) const {
    const double threshold = call.get_float("threshold");
    with_elements(call.input(0), [&]<class T>(const T* x) {
      T* y = call.output(0).data<T>();
      each_element(call, [=](size_t i, size_t /*feature*/) {
        y[i] = static_cast<double>(x[i]) > threshold ? 1 : 0;
      });
    });
  }
};

class Normalizer {
 public:
  static void infer(bp::Call& call) {
    require_operands(call);
    row_count(call.input(0));
    describe_if_ranked(call, DType::f32, bp::shape_of(call.input(0)));
  }

  explicit Normalizer(bp::Call& call)
      : norm_(static_cast<Norm>(choice(call, "norm", {"MAX", "L1", "L2"}))) {}

  void run(bp::Call& call) const {
    const bp::Value x = call.input(0);
    const size_t width = x.dim(-1);
    auto* y = call.output(0).data<float>();
    for_ranges(call, row_count(x), 2 * width, [&](size_t first, size_t last) {
      std::vector<float> buffer;
      for (size_t row = first; row < last; ++row) {
        const float* own = float_row(x, row, buffer);
        const double size = norm(own, width);
        const double scale = size == 0 ? 1 : 1 / size;
        for (size_t i = 0; i < width; ++i)
          y[(row * width) + i] = static_cast<float>(own[i] * scale);
      }
    });
  }

 private:
  enum class Norm { max, l1, l2 };

  /// The standard's MAX is the largest value, and not the largest magnitude.
  double norm(const float* x, size_t width) const {
    if (norm_ == Norm::max) return *std::max_element(x, x + width);
    double sum = 0;
    for (size_t i = 0; i < width; ++i) {
      sum += norm_ == Norm::l1 ? std::abs(x[i]) : double{x[i]} * x[i];
    }
    return norm_ == Norm::l1 ? sum : std::sqrt(sum);
  }

  Norm norm_;
};

/// Each input is cut, or padded with zeros, to its entry of `inputdimensions`.
struct FeatureVectorizer {
  static void infer(bp::Call& call) {
    const auto widths = call.get_ints("inputdimensions");
    if (widths.empty()) bp::invalid("it needs inputdimensions");
    require_operands(call, widths.size());
    int64_t rows = -1;
    int64_t total = 0;
    for (size_t i = 0; i < widths.size(); ++i) {
      const bp::Value x = call.input(i);
      if (x.rank() == 0) bp::invalid("its input " + std::to_string(i) + " is a scalar");
      const int64_t own = x.rank() == 1 ? 1 : x.dim(0);
      if (rows >= 0 && own >= 0 && own != rows) bp::invalid("its inputs differ in their rows");
      if (widths[i] < 0 || widths[i] > INT32_MAX) {
        bp::invalid("inputdimensions has " + std::to_string(widths[i]));
      }
      rows = std::max(rows, own);
      total += widths[i];
    }
    describe(call, 0, DType::f32, {rows, total});
  }

  void run(bp::Call& call) const {
    const auto widths = call.get_ints("inputdimensions");
    const size_t rows = call.output(0).dim(0);
    const size_t total = call.output(0).dim(1);
    auto* y = call.output(0).data<float>();
    std::fill_n(y, rows * total, 0.0F);
    for (size_t i = 0; i < widths.size(); y += widths[i++]) {
      const size_t width = call.input(i).size() / rows;
      const size_t taken = std::min<size_t>(width, widths[i]);
      with_elements(call.input(i), [&](const auto* x) {
        for (size_t row = 0; row < rows; ++row) {
          std::copy_n(x + (row * width), taken, y + (row * total));
        }
      });
    }
  }
};

/// Gathers along the last axis. The indices are flattened, and a vector gives one row.
struct ArrayFeatureExtractor {
  static void infer(bp::Call& call) {
    require_operands(call, 2);
    const bp::Value x = call.input(0);
    const bp::Value indices = call.input(1);
    if (x.rank() == 0) bp::invalid("its input 0 is a scalar");
    if (indices.dtype() != DType::i64) bp::invalid("its indices must be i64");
    bp::Shape shape = x.rank() > 1 ? bp::shape_of(x) : bp::Shape{1, 1};
    shape.back() = bp::is_known(indices) ? static_cast<int64_t>(indices.size()) : -1;
    describe_if_ranked(call, x.dtype(), shape);
  }

  void run(bp::Call& call) const {
    switch (bits(call.input(0).dtype())) {
      case 8: return gather<uint8_t>(call);
      case 16: return gather<uint16_t>(call);
      case 32: return gather<uint32_t>(call);
      default: return gather<uint64_t>(call);
    }
  }

  template <class T>
  static void gather(const bp::Call& call) {
    const int64_t width = call.input(0).dim(-1);
    const auto indices = call.input<int64_t>(1);
    for (const int64_t index : indices) {
      if (index >= 0 && index < width) continue;
      bp::invalid("the index " + std::to_string(index) + " is out of range for a dimension of " +
                  std::to_string(width));
    }
    const auto x = call.input<T>(0);
    const auto y = call.output<T>(0);
    for_ranges(call, x.size() / width, indices.size(), [&](size_t first, size_t last) {
      T* to = &y[first * indices.size()];
      for (size_t row = first; row < last; ++row) {
        for (const int64_t index : indices) *to++ = x[(row * width) + index];
      }
    });
  }
};

/// A tensor cannot hold maps, so this gives their values: [row][class].
struct ZipMap {
  static void infer(bp::Call& call) {
    require_operands(call);
    const size_t classes = class_count(call, "classlabels_int64s");
    const bp::Value x = call.input(0);
    describe(call, 0, DType::f32, {row_count(x), static_cast<int64_t>(classes)});
    if (x.dim(-1) >= 0) require_size("its class labels", classes, x.dim(-1));
  }

  void run(bp::Call& call) const {
    const auto y = call.output<float>(0);
    with_elements(call.input(0), [&](const auto* x) { std::copy_n(x, y.size(), y.data()); });
  }
};

}  // namespace

void declare_features(bp::Plugin& plugin) {
  declare<ArrayFeatureExtractor>(plugin, "ArrayFeatureExtractor", kMovable);
  declare<Binarizer>(plugin, "Binarizer");
  declare<FeatureVectorizer>(plugin, "FeatureVectorizer");
  declare<Imputer>(plugin, "Imputer");
  declare<Normalizer>(plugin, "Normalizer");
  declare<Scaler>(plugin, "Scaler");
  declare<ZipMap>(plugin, "ZipMap");
}

}  // namespace ml
