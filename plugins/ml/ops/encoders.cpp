// Ops that look each element up in a table.
#include <bit>
#include <numeric>

#include "ml/ops/ops.hpp"

namespace ml {
namespace {

constexpr size_t kCostOfLookUp = 16;

/// Finds the position of a key. Of equal keys it finds the first, as ONNX Runtime does.
class Index {
 public:
  explicit Index(const std::vector<int64_t>& keys) {
    for (const int64_t key : keys) entries_.emplace_back(key, entries_.size());
    std::sort(entries_.begin(), entries_.end());
  }

  size_t size() const { return entries_.size(); }
  /// size() for a key that is not there.
  size_t find(int64_t key) const {
    const auto found = std::lower_bound(entries_.begin(), entries_.end(), Entry{key, 0});
    return found != entries_.end() && found->first == key ? found->second : size();
  }

 private:
  using Entry = std::pair<int64_t, size_t>;
  std::vector<Entry> entries_;
};

class OneHotEncoder {
 public:
  static void infer(bp::Call& call) {
    require_operands(call);
    const size_t categories = call.get_ints("cats_int64s").size();
    if (categories == 0) bp::invalid("it needs cats_int64s for an input of numbers");
    bp::Shape shape = bp::shape_of(call.input(0));
    shape.push_back(static_cast<int64_t>(categories));
    describe_if_ranked(call, DType::f32, shape);
  }

  explicit OneHotEncoder(bp::Call& call)
      : index_(call.get_ints("cats_int64s").to_vector()), lenient_(call.get_int("zeros", 1) != 0) {}

  void run(bp::Call& call) const {
    const size_t width = index_.size();
    auto* y = call.output(0).data<float>();
    with_elements(call.input(0), [&](const auto* x) {
      for_ranges(call, call.input(0).size(), width + kCostOfLookUp, [&](size_t first, size_t last) {
        std::fill(y + (first * width), y + (last * width), 0.0F);
        for (size_t i = first; i < last; ++i) {
          const size_t place = find(x[i]);
          if (place < width) {
            y[(i * width) + place] = 1;
          } else if (!lenient_) {
            bp::invalid(std::to_string(x[i]) + " is not one of its categories");
          }
        }
      });
    });
  }

 private:
  /// Floats are truncated.
  template <class T>
  size_t find(T x) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (!(std::abs(x) < 0x1p63)) return index_.size();
    }
    return index_.find(static_cast<int64_t>(x));
  }

  Index index_;
  bool lenient_;
};

bool is_real(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

/// All NaNs are one key, and so are both zeros.
template <class T>
int64_t key_of(T x) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    return std::isnan(x) ? -1 : std::bit_cast<int64_t>(x + 0.0);
  }
}

/// Also CategoryMapper. A string goes by its position in the list of values, and the default
/// string comes after those.
class LabelEncoder {
 public:
  static void infer(bp::Call& call) {
    require_operands(call);
    describe_if_ranked(call, value_dtype(call), bp::shape_of(call.input(0)));
  }

  explicit LabelEncoder(bp::Call& call) : index_(keys(call)) {
    const bool has_default = tensor(call, "default_tensor") != nullptr;
    if (const size_t count = string_count(call); count > 0) {
      ints_.resize(count + 1);
      std::iota(ints_.begin(), ints_.end(), 0);
    } else if (is_real(value_dtype(call))) {
      reals_ = reals(call, tensor(call, "values_tensor") ? "values_tensor" : "values_floats");
      reals_.push_back(has_default ? only(reals(call, "default_tensor"))
                                   : call.get_float("default_float", -0.0F));
    } else {
      ints_ = integers(call, "values_tensor", "values_int64s");
      ints_.push_back(has_default ? only(tensor_ints(call, "default_tensor"))
                                  : call.get_int("default_int64", -1));
    }
    require_size("its values", ints_.size() + reals_.size() - 1, index_.size());
  }

  void run(bp::Call& call) const {
    switch (call.output(0).dtype()) {
      case DType::f32: return encode<float>(call, reals_);
      case DType::f64: return encode<double>(call, reals_);
      case DType::i16: return encode<int16_t>(call, ints_);
      case DType::i32: return encode<int32_t>(call, ints_);
      default: return encode<int64_t>(call, ints_);
    }
  }

 private:
  static size_t string_count(const bp::Node& node) {
    if (node.op() == "CategoryMapper") return node.get_strings("cats_strings").size();
    const size_t count = node.get_strings("values_strings").size();
    return count > 0 ? count : node.get_strings("classes_strings").size();
  }

  static DType value_dtype(const bp::Node& node) {
    if (string_count(node) > 0) return DType::i64;
    if (const bp_value* values = tensor(node, "values_tensor")) {
      return static_cast<DType>(values->dtype);
    }
    return node.get_floats("values_floats").empty() ? DType::i64 : DType::f32;
  }

  static std::vector<int64_t> integers(const bp::Node& node, const char* name, const char* list) {
    return tensor(node, name) ? tensor_ints(node, name) : node.get_ints(list).to_vector();
  }

  static std::vector<int64_t> keys(const bp::Node& node) {
    std::vector<int64_t> list;
    if (is_real(node.input(0).dtype())) {
      const char* name = tensor(node, "keys_tensor") ? "keys_tensor" : "keys_floats";
      for (const double key : reals(node, name)) list.push_back(key_of(key));
    } else if (const size_t count = node.get_strings("classes_strings").size(); count > 0) {
      list.resize(count);
      std::iota(list.begin(), list.end(), 0);
    } else {
      const bool mapper = node.op() == "CategoryMapper";
      list = integers(node, "keys_tensor", mapper ? "cats_int64s" : "keys_int64s");
    }
    if (list.empty()) bp::invalid("it has no keys of its input's type");
    return list;
  }

  template <class T>
  static T only(const std::vector<T>& values) {
    require_size("default_tensor", values.size(), 1);
    return values[0];
  }

  template <class To, class Stored>
  void encode(const bp::Call& call, const std::vector<Stored>& values) const {
    const auto y = call.output<To>(0);
    const auto from = [&](const auto* x) {
      for_ranges(call, y.size(), kCostOfLookUp, [&](size_t first, size_t last) {
        for (size_t i = first; i < last; ++i) {
          y[i] = static_cast<To>(values[index_.find(key_of(x[i]))]);
        }
      });
    };
    if (call.input(0).dtype() == DType::i16) return from(call.input(0).data<const int16_t>());
    with_elements(call.input(0), from);
  }

  Index index_;
  /// One of these has the values, and then the default.
  std::vector<int64_t> ints_;
  std::vector<double> reals_;
};

}  // namespace

void declare_encoders(bp::Plugin& plugin) {
  declare<LabelEncoder>(plugin, "CategoryMapper", {DType::i64});
  declare<LabelEncoder>(plugin, "LabelEncoder", kNumbers | bp::DTypes{DType::i16});
  declare<OneHotEncoder>(plugin, "OneHotEncoder");
}

}  // namespace ml
