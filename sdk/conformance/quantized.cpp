#include "quantized.hpp"

#include <cmath>
#include <set>

#include "output/text.hpp"

namespace backplane::conformance {
namespace {

using bp::concat;

/// The real values that the codes of a tensor span.
struct Range {
  double low, high;
};

// No two tensors have the same scale or zero point, and results span most of their codes, so that a
// scale which is wrong by a few percent shows.
constexpr Range kFirst = {-2, 3};
constexpr Range kSecond = {-3.7, 2.5};
constexpr Range kPicked = {-2.3, 3.5};
constexpr Range kProduct = {-4, 4.6};

struct Form {
  const char* ops;
  const char* name;
  const char* x;     ///< The dimensions of the first operand.
  const char* rest;  ///< Further operands, the closing bracket, and attributes.
  Range result;
  const char* y = "";  ///< The dimensions of a second activation, or of the weights.
  int axis = -1;       ///< The weights' axis of output channels.
  size_t terms = 1;
};

constexpr char kWindows[] = "MaxPool AveragePool LpPool";
constexpr char kArithmetic[] = "Add Sub Mul Max Min";

// The first two forms of an op get every style.
constexpr Form kForms[] = {
    {"Conv", "plain", "2,5,8,9", ")", kProduct, "6,5,3,3", 0, 45},
    {"Conv", "dilations", "1,3,13,14", ") dilations=[2,3] pads=[2,1,2,1]", kProduct, "4,3,3,3", 0,
     27},
    {"Conv", "pads", "1,3,9,8", ") pads=[1,1,1,1]", kProduct, "4,3,3,3", 0, 27},
    {"Conv", "strides", "1,3,11,12", ") strides=[2,3] pads=[0,2,1,0]", kProduct, "7,3,3,2", 0, 18},
    {"Conv", "same", "1,3,8,7", ") auto_pad=SAME_UPPER strides=[2,1]", kProduct, "4,3,3,2", 0, 18},
    {"Conv", "groups", "2,6,5,7", ") group=3 pads=[1,1,1,1]", kProduct, "9,2,3,3", 0, 18},
    {"Conv", "depthwise", "1,19,6,7", ") group=19 pads=[1,1,1,1]", kProduct, "19,1,3,3", 0, 9},
    {"Conv", "pointwise", "B,19,5,N", ")", kProduct, "17,19,1,1", 0, 19},
    {"Conv", "1-d", "2,4,19", ") strides=[2] pads=[2,1]", kProduct, "6,4,5", 0, 20},
    {"Conv", "huge", "1,2,727,733", ") pads=[1,0,0,1]", kProduct, "2,2,2,2", 0, 8},
    {"ConvTranspose", "plain", "1,6,5,6", ") strides=[2,2]", kProduct, "6,4,2,2", 1, 6},
    {"MatMul", "plain", "9,37", ")", kProduct, "37,23", 1, 37},
    {"MatMul", "tokens", "B,N,24", ")", kProduct, "24,24", 1, 24},
    {"MatMul", "activations", "2,9,8", ")", {-17, 15}, "2,8,13"},
    {"MatMul Gemm", "huge", "1031,3", ")", kProduct, "3,1033", 1, 3},
    {"Gemm", "plain", "9,37", ") transB=1", kProduct, "23,37", 0, 37},
    {"Gemm", "columns", "N,24", ")", kProduct, "24,24", 1, 24},
    {"Gemm", "scaled", "9,37", ") transB=1 alpha=0.75 beta=1.5", kProduct, "23,37", 0, 37},
    {"Gemm", "transposed", "37,9", ") transA=1", kProduct, "37,23", 1, 37},

    {kWindows, "plain", "2,5,10,12", ") kernel_shape=[2,2] strides=[2,2]", kPicked},
    {kWindows, "pads", "1,7,9,11", ") kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1]", kPicked},
    {kWindows, "uneven", "B,3,M,7", ") kernel_shape=[2,3] strides=[1,2] pads=[1,0,0,2]", kPicked},
    {kWindows, "dilations", "1,3,9,9", ") kernel_shape=[2,3] dilations=[3,2]", kPicked},
    {kWindows, "ceil", "1,3,8,7", ") kernel_shape=[3,2] strides=[2,2] ceil_mode=1", kPicked},
    {kWindows, "same", "1,3,8,7", ") kernel_shape=[3,2] auto_pad=SAME_LOWER", kPicked},
    {kWindows, "huge", "1,4,515,517", ") kernel_shape=[2,2]", kPicked},
    {"AveragePool", "count-pads", "1,3,5,6",
     ") kernel_shape=[3,3] pads=[1,2,0,1] count_include_pad=1", kPicked},
    {"GlobalAveragePool GlobalMaxPool", "plain", "3,67,2,3", ")", kPicked},
    {"GlobalAveragePool GlobalMaxPool", "wide", "B,19,7,7", ")", kPicked},
    {"ReduceMean ReduceMax ReduceMin", "plain", "3,67,2,3", ", {2,3})", kPicked},
    {"ReduceSum", "plain", "3,67,3", ", {2})", {-6, 9.5}},

    {kArithmetic, "plain", "2,5,6,7", ")", {-7, 6}, "2,5,6,7"},
    {kArithmetic, "broadcast", "2,5,6,7", ")", {-7, 6}, "5,1,1"},
    {kArithmetic, "rank-8", "2,1,2,1,3,2,1,3", ")", {-7, 6}, "2,3,1,2,1,2,2,1"},
    {"Add Mul", "huge", "1031,1033", ")", {-7, 6}, "1031,1033"},
    {"Concat", "plain", "2,5,6,7", ") axis=1", {-3.9, 3.4}, "2,3,6,7"},

    {"Relu Abs Neg Gelu HardSwish Swish Elu Softplus Mish", "plain", "2,5,6,7", ")", {-3.1, 3.4}},
    {"LeakyRelu", "plain", "2,5,6,7", ") alpha=0.25", kPicked},
    {"PRelu", "plain", "2,5,6,7", ", const f32[5,1,1]~0:1)", kPicked},
    {"Clip", "plain", "2,5,6,7", ", const f32[]={-1}, const f32[]={2})", kPicked},
    {"Sigmoid HardSigmoid Softmax", "plain", "2,5,6,7", ")", {0, 1}},
    {"Tanh Erf", "plain", "2,5,6,7", ")", {-1, 1.1}},
    {"Exp", "plain", "2,5,6,7", ")", {0, 20}},
    {"LayerNormalization", "plain", "9,37", ", const f32[37], const f32[37])", kProduct},
    {"Transpose", "plain", "2,5,6,7", ") perm=[0,2,3,1]", kPicked},
    {"Slice", "plain", "2,5,6,7", ", {1,2}, {5,6}, {1,3})", kPicked},
    {"Pad", "plain", "2,5,6,7", ", {0,0,1,2,0,0,2,1})", kPicked},
    {"Resize", "plain", "1,5,6,7",
     ", _, const f32[4]={1,1,2,2}) coordinate_transformation_mode=asymmetric nearest_mode=floor",
     kPicked},
    {"Resize", "linear", "1,5,6,7", ", _, const f32[4]={1,1,2,2}) mode=linear", kPicked},
};

enum Trait : unsigned {
  kPerChannel = 1U << 0U,     ///< Weights have a scale for each output channel.
  kCodedBias = 1U << 1U,      ///< The bias is i32, at the scale of the products.
  kFloatBias = 1U << 2U,      ///< The bias is f32.
  kWeightOffsets = 1U << 3U,  ///< The weights' zero points are off the middle of their codes.
  kSymmetric = 1U << 4U,      ///< The activations' zero points are in the middle of theirs.
  kSameScale = 1U << 5U,      ///< The result has the first operand's scale and zero point.
  kRelu = 1U << 6U,           ///< A Relu follows the op.
  kClip = 1U << 7U,           ///< A Clip does.
  kKeepsResult = 1U << 8U,    ///< The op's float result is an output too.
  kKeepsOperand = 1U << 9U,   ///< So is its first float operand.
};

struct Style {
  const char* suffix;
  unsigned traits;
};

// Every form gets the first kCommonStyles.
constexpr size_t kCommonStyles = 2;
constexpr Style kWeightedStyles[] = {
    {"", 0},
    {"-per-channel", kPerChannel | kCodedBias},
    {"-per-channel-no-bias", kPerChannel},
    {"-bias", kCodedBias | kSymmetric},
    {"-symmetric", kPerChannel | kSymmetric},
    {"-relu", kPerChannel | kFloatBias | kRelu},
    {"-clip", kFloatBias | kClip},
    {"-weight-offsets", kPerChannel | kWeightOffsets},
    {"-weight-offset", kWeightOffsets},
    {"-keeps-result", kKeepsResult},
    {"-keeps-operand", kKeepsOperand},
};
constexpr Style kOtherStyles[] = {
    {"", 0},          {"-same-scale", kSameScale},     {"-symmetric", kSymmetric},
    {"-relu", kRelu}, {"-keeps-result", kKeepsResult}, {"-keeps-operand", kKeepsOperand},
};

bool has_op(const Form& form, const std::string& op) {
  return concat(" ", form.ops, " ").find(concat(" ", op, " ")) != std::string::npos;
}

/// As the script will have it.
double shortened(double number) { return std::stod(bp::number_text(number, 3)); }

std::string list(const std::vector<double>& numbers) {
  std::string text;
  for (const double number : numbers)
    text += concat(text.empty() ? "" : ",", bp::number_text(number));
  return "{" + text + "}";
}

/// Writes the steps of a script.
class Writer {
 public:
  Writer(const QuantizedOp& use, unsigned traits) : use_(use), traits_(traits) {}

  const std::string& script() const { return script_; }
  bool has(unsigned traits) const { return (traits_ & traits) != 0; }
  void step(const std::string& text) { script_ += (script_.empty() ? "" : "; ") + text; }

  void input(const std::string& name, const char* dims, Range range) {
    dequantize(name, random_codes(use_.activations, dims, 0), range);
  }
  void dequantize(const std::string& name, const std::string& codes, Range range) {
    step(concat(name, " = DequantizeLinear(", codes, parameters(range), ")"));
  }
  /// `names` is empty, or has the form "name = ".
  void quantize(Range range, const std::string& names = "") {
    step(concat(names, "QuantizeLinear($", parameters(range), ")"));
  }

  /// Adds weights that keep the size of a sum of `terms` near that of an activation, and a bias.
  /// Returns them as further operands.
  std::string weights(const Form& form, Range input, bool takes_bias) {
    constexpr double kFactors[] = {0.9, 1.4, 0.45, 1.15, 0.7};
    constexpr double kOffsets[] = {0.06, -0.04, 0, 0.09, -0.07, 0.02};
    const DType dtype = use_.weights;
    const size_t channels = std::stoul(bp::split(form.y, ',')[form.axis]);
    const double unit = 2 * std::sqrt(3.0 / static_cast<double>(form.terms)) / steps(dtype);
    std::vector<double> scales;
    std::vector<double> zeros;
    std::vector<double> products;
    // A script repeats a list that is too short.
    for (size_t i = 0; i < (has(kPerChannel) ? std::min(channels, std::size(kFactors)) : 1); ++i) {
      scales.push_back(shortened(unit * kFactors[i]));
      zeros.push_back(middle(dtype) +
                      (has(kWeightOffsets) ? std::round(kOffsets[i] * steps(dtype)) : 0));
      products.push_back(static_cast<float>(scales.back()) * static_cast<float>(scale(input)));
    }
    const std::string dims = has(kPerChannel) ? concat("[", channels, "]=") : "[]=";
    const std::string name = concat("w", ++layers_);
    step(concat(name, " = DequantizeLinear(const ", random_codes(dtype, form.y, 1), ", const f32",
                dims, list(scales), ", const ", to_string(dtype), dims, list(zeros), ")",
                has(kPerChannel) ? concat(" axis=", form.axis) : ""));
    if (takes_bias && has(kFloatBias))
      return concat(", ", name, ", const f32[", channels, "]~-1:1");
    if (!takes_bias || !has(kCodedBias)) return ", " + name;
    const auto most = static_cast<int64_t>(std::min(1 / products[0], 1e9));
    step(concat("b", layers_, " = DequantizeLinear(const i32[", channels, "]~", -most, ":", most,
                ", const f32", dims, list(products), ", const i32", dims, "{0})",
                has(kPerChannel) ? " axis=0" : ""));
    return concat(", ", name, ", b", layers_);
  }

 private:
  static double steps(DType dtype) { return highest(dtype) - lowest(dtype); }
  static double middle(DType dtype) { return lowest(dtype) + ((steps(dtype) + 1) / 2); }
  /// Without the `unused` lowest codes.
  static std::string random_codes(DType dtype, const char* dims, int unused) {
    return concat(to_string(dtype), "[", dims, "]~", bp::number_text(lowest(dtype) + unused), ":",
                  bp::number_text(highest(dtype)));
  }

  double scale(Range range) const {
    const double width =
        has(kSymmetric) ? 2 * std::max(-range.low, range.high) : range.high - range.low;
    return shortened(width / steps(use_.activations));
  }

  /// The scale and the zero point, as further operands.
  std::string parameters(Range range) const {
    const DType dtype = use_.activations;
    const double zero =
        has(kSymmetric) ? middle(dtype) : lowest(dtype) + std::round(-range.low / scale(range));
    return concat(", const f32[]=", list({scale(range)}), ", const ", to_string(dtype),
                  "[]=", list({zero}));
  }

  const QuantizedOp& use_;
  unsigned traits_;
  std::string script_;
  int layers_ = 0;
};

std::string script_of(const QuantizedOp& use, const Form& form, unsigned traits) {
  Writer writer(use, traits);
  writer.input(writer.has(kKeepsOperand) ? "!x" : "x", form.x, kFirst);
  std::string operands = "x";
  if (form.axis >= 0) {
    operands += writer.weights(form, kFirst, use.op != "MatMul");
  } else if (*form.y != '\0') {
    writer.input("y", form.y, writer.has(kSameScale) ? kFirst : kSecond);
    operands += ", y";
  }
  writer.step(concat(writer.has(kKeepsResult) ? "!r = " : "", use.op, "(", operands, form.rest));
  if (writer.has(kRelu)) writer.step("Relu($)");
  if (writer.has(kClip)) writer.step("Clip($, const f32[]={-1}, const f32[]={2.5})");
  writer.quantize(writer.has(kSameScale) ? kFirst : form.result);
  return writer.script();
}

bool has_weights(const std::string& op) {
  return std::ranges::any_of(kForms, [&](const Form& f) { return f.axis >= 0 && has_op(f, op); });
}

Case make_case(const QuantizedOp& use, const std::string& name, std::string script) {
  const std::string weights = has_weights(use.op) ? "," + to_string(use.weights) : "";
  return {concat(use.op, "/", to_string(use.activations), weights, "/", name),
          Kind::guarded,
          std::move(script),
          {Accuracy::quantized}};
}

/// Two convolutions, and then `last`: an Add of the first one's result, or a pool.
std::string chain(const QuantizedOp& use, const std::string& last, bool keeps_codes) {
  constexpr Form kLayer = {"", "", "", "", kProduct, "6,6,3,3", 0, 54};
  constexpr Range kLater = {-5, 4.4};
  Writer writer(use, keeps_codes ? 0 : kPerChannel | kCodedBias);
  writer.input("x", "2,6,8,7", kFirst);
  writer.step(concat("Conv(x", writer.weights(kLayer, kFirst, true), ") pads=[1,1,1,1]"));
  writer.quantize(kProduct, keeps_codes ? "!codes = " : "");
  writer.dequantize("first", "$", kProduct);
  writer.step(concat("Conv(first", writer.weights(kLayer, kProduct, true), ") pads=[1,1,1,1]"));
  writer.quantize(kLater);
  if (last == "Conv") return writer.script();
  writer.dequantize("second", "$", kLater);
  writer.step(last == "Add" ? "Add(second, first)" : last + "(second) kernel_shape=[2,2]");
  writer.quantize({-6, 6.5});
  return writer.script();
}

/// Whether a row of the op has these dtypes for its first variables.
bool declares(const Declarations& declarations, const std::string& op, const Binding& dtypes) {
  return std::ranges::any_of(declarations.ops, [&](const DeclaredOp& row) {
    if (row.op != op) return false;
    return std::ranges::any_of(bindings(row), [&](const Binding& binding) {
      return std::equal(dtypes.begin(), dtypes.end(), binding.begin());
    });
  });
}

}  // namespace

std::vector<Case> quantized_cases(const QuantizedOp& use) {
  std::vector<Case> cases;
  if (is_float(use.activations) || is_float(use.weights)) return cases;
  size_t forms = 0;
  for (const Form& form : kForms) {
    if (!has_op(form, use.op)) continue;
    std::span<const Style> styles = kOtherStyles;
    if (form.axis >= 0) styles = kWeightedStyles;
    const std::string name = form.name;
    if (++forms > 2) styles = styles.first(name == "huge" ? 1 : kCommonStyles);
    for (const Style& style : styles) {
      const std::string stem = name == "huge"    ? "huge-quantized"
                               : name == "plain" ? "quantized"
                                                 : "quantized-" + name;
      cases.push_back(make_case(use, stem + style.suffix, script_of(use, form, style.traits)));
      cases.back().tolerance.terms = std::max<size_t>(form.terms, 64);
    }
  }
  return cases;
}

std::vector<Case> quantized_chains(const std::vector<QuantizedOp>& uses) {
  std::vector<Case> cases;
  for (const QuantizedOp& use : uses) {
    if (use.op != "Conv" || is_float(use.activations) || is_float(use.weights)) continue;
    for (const std::string last : {"Conv", "Add", "MaxPool", "AveragePool"}) {
      const auto fits = [&](const QuantizedOp& other) {
        return other.op == last && other.activations == use.activations;
      };
      if (std::ranges::none_of(uses, fits)) continue;
      for (const bool keeps : {false, true}) {
        const std::string name = concat("quantized-then-", last, keeps ? "-keeps-codes" : "");
        cases.push_back(make_case(use, name, chain(use, last, keeps)));
        cases.back().tolerance.quantizers = last == "Conv" ? 2 : 3;
      }
    }
  }
  return cases;
}

std::vector<QuantizedOp> usual_quantized_ops() {
  std::set<std::string> ops;
  for (const Form& form : kForms) {
    for (const std::string& op : bp::split(form.ops, ' ')) ops.insert(op);
  }
  std::vector<QuantizedOp> uses;
  for (const std::string& op : ops) {
    uses.push_back({op, DType::u8, DType::i8});
    uses.push_back({op, DType::i8, DType::i8});
    if (has_weights(op)) uses.push_back({op, DType::u8, DType::u8});
  }
  return uses;
}

std::vector<QuantizedOp> declared_quantized_ops(const Declarations& declarations) {
  std::vector<QuantizedOp> uses;
  const auto add = [&](QuantizedOp use) {
    if (!has_weights(use.op)) use.weights = DType::i8;
    if (std::ranges::find(uses, use) == uses.end()) uses.push_back(std::move(use));
  };
  for (const DeclaredOp& row : declarations.quantized) {
    for (const DType activations : row.dtypes.at(0)) {
      for (const DType weights : row.dtypes.at(1)) add({row.op, activations, weights});
    }
  }
  for (const DType codes : {DType::u8, DType::i8}) {
    if (!declares(declarations, "DequantizeLinear", {codes, DType::f32, DType::f32}) ||
        !declares(declarations, "QuantizeLinear", {DType::f32, DType::f32, codes})) {
      continue;
    }
    for (const QuantizedOp& use : usual_quantized_ops()) {
      if (use.activations == codes && declares(declarations, use.op, {DType::f32})) add(use);
    }
  }
  return uses;
}

}  // namespace backplane::conformance
