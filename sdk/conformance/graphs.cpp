// A graph is a chain of ops with side operands. Each value's range is tracked, and an op is added
// only where it is well conditioned, so that one tolerance serves every graph.
#include "graphs.hpp"

#include <cmath>
#include <map>
#include <random>
#include <set>

#include "output/text.hpp"

namespace backplane::conformance {
namespace {

using bp::concat;

// How many graphs of two ops, of three, and of more.
constexpr size_t kMostPairs = 1000;
constexpr size_t kWaysForEachPair = 16;
constexpr size_t kMostTriples = 600;
constexpr size_t kWaysForEachTriple = 4;
constexpr size_t kLongChains = 100;
constexpr size_t kLongestChain = 6;
/// For one graph, to draw one in which every op fits.
constexpr int kAttempts = 8;

/// No value grows much larger.
constexpr double kLargest = 20;
constexpr double kInputSize = 2;

struct Value {
  std::string name;
  Shape shape;
  double size = kInputSize;  ///< About its largest magnitude.
  bool positive = false;     ///< Well above zero.
  bool exact = false;        ///< No rounding has touched it.
};

/// How values inside the chain are used beyond it.
enum class Sharing { none, output, second_reader, count };

enum Trait : unsigned {
  kKeepsPositive = 1U << 0U,
  kBounded = 1U << 1U,  ///< Its results are within [-1, 1].
  kNeedsPositive = 1U << 2U,
  kNeedsExact = 1U << 3U,  ///< It has jumps.
  kNeedsImage = 1U << 4U,
  kNeedsMatrix = 1U << 5U,
  kGrows = 1U << 6U,    ///< It makes large values much larger.
  kAnchors = 1U << 7U,  ///< Fusions often start with it.
};

class Chain;

struct Rule {
  const char* ops;
  /// Returns the op's operands and attributes, from the opening bracket on, and describes its
  /// result.
  std::string (Chain::*write)(Value& result);
  unsigned traits = 0;
  const char* choices = "";  ///< Endings to pick from, separated by '|'. T is the dtype.
};

struct Op {
  std::string name;
  const Rule* rule;
};

class Chain {
 public:
  Chain(DType dtype, std::mt19937& random) : dtype_(to_string(dtype)), random_(random) {}

  /// The script, or nothing if an op does not fit. Value `shared` is used as `sharing` says.
  std::string write(const std::vector<Op>& ops, Sharing sharing, size_t shared) {
    start(ops);
    for (size_t i = 0; i < ops.size(); ++i) {
      if (!add(ops[i], values_.back(), i == shared && sharing == Sharing::output)) return "";
    }
    if (sharing == Sharing::second_reader &&
        !add(ops[below(ops.size())], values_[shared + 1], false)) {
      return "";
    }
    return script_;
  }

  std::string unary(Value& /*result*/) { return concat("(", x_.name, ending()); }

  std::string binary(Value& result) {
    const bool divides = op_->name == "Div";
    const Value other = operand(divides);
    const bool swapped = below(3) == 0 && (x_.positive || !divides);
    const bool multiplies = divides || op_->name == "Mul";
    result.size = multiplies ? x_.size * other.size : x_.size + other.size;
    result.positive = result.positive && other.positive;
    return swapped ? concat("(", other.name, ", ", x_.name, ")")
                   : concat("(", x_.name, ", ", other.name, ")");
  }

  std::string prelu(Value& /*result*/) {
    return concat("(", x_.name, ", const ", tensor({below(2) == 0 ? 1 : x_.shape.back()}), "~0:1)");
  }

  std::string matmul(Value& result) {
    const int64_t depth = x_.shape.back();
    const int64_t rows = x_.shape[x_.shape.size() - 2];
    if (below(6) == 0) return concat("(", weights({rows, rows}, rows), ", ", x_.name, ")");
    result.shape.back() = below(2) == 0 ? depth : extent();
    return concat("(", x_.name, ", ", weights({depth, result.shape.back()}, depth), ")");
  }

  std::string gemm(Value& result) {
    const int64_t depth = x_.shape.back();
    const int64_t columns = result.shape.back() = below(2) == 0 ? depth : extent();
    const bool transposed = below(2) == 0;
    const std::string factor =
        weights(transposed ? Shape{columns, depth} : Shape{depth, columns}, depth);
    const std::string added = bias(columns, result);
    return concat("(", x_.name, ", ", factor, added, ending(), transposed ? " transB=1" : "");
  }

  std::string conv(Value& result) {
    const int64_t channels = x_.shape[1];
    const int64_t window = below(3) == 0 ? 1 : 3;
    const int64_t dilation = window > 1 && below(4) == 0 ? 2 : 1;
    const int64_t stride = below(5) == 0 ? 2 : 1;
    const int64_t groups = below(6) == 0 ? channels : 1;
    const int64_t reach = window / 2 * dilation;
    const int64_t pad =
        below(4) == 0 && std::min(x_.shape[2], x_.shape[3]) > 2 * reach + 1 ? 0 : reach;
    result.shape[1] = groups > 1 || below(2) == 0 ? channels : extent();
    for (const size_t axis : {2, 3}) {
      result.shape[axis] = ((x_.shape[axis] + (2 * (pad - reach)) - 1) / stride) + 1;
    }
    const std::string filter = weights({result.shape[1], channels / groups, window, window},
                                       channels / groups * window * window);
    std::string text = concat("(", x_.name, ", ", filter, bias(result.shape[1], result), ")");
    if (pad > 0) text += concat(" pads=[", pad, ",", pad, ",", pad, ",", pad, "]");
    if (dilation > 1) text += " dilations=[2,2]";
    if (stride > 1) text += " strides=[2,2]";
    return groups > 1 ? concat(text, " group=", groups) : text;
  }

  std::string pool(Value& result) {
    if (below(2) == 0 || std::min(x_.shape[2], x_.shape[3]) < 2) {
      return concat("(", x_.name, ") kernel_shape=[3,3] pads=[1,1,1,1]");
    }
    for (const size_t axis : {2, 3}) result.shape[axis] /= 2;
    return concat("(", x_.name, ") kernel_shape=[2,2] strides=[2,2]");
  }

  std::string global_pool(Value& result) {
    result.shape[2] = result.shape[3] = 1;
    return concat("(", x_.name, ")");
  }

  std::string reduce(Value& result) {
    const size_t axis = below(2) == 0 ? x_.shape.size() - 1 : below(x_.shape.size());
    if (op_->name == "ReduceSum") result.size *= std::sqrt(x_.shape[axis]);
    result.shape[axis] = 1;
    return concat("(", x_.name, ", {", axis, "})");
  }

  std::string norm(Value& result) {
    const std::string row = ", const " + tensor({x_.shape.back()});
    result.size = 3 * kInputSize;
    return concat("(", x_.name, row, op_->name == "LayerNormalization" ? row : "", ending());
  }

  std::string batch_norm(Value& result) {
    const std::string row = ", const " + tensor({x_.shape[1]});
    result.size = (2 * x_.size) + kInputSize;
    return concat("(", x_.name, row, row, row, row, "~1:2)");
  }

  std::string transpose(Value& result) {
    std::vector<int64_t> order(x_.shape.size());
    for (size_t i = 0; i < order.size(); ++i) order[i] = static_cast<int64_t>(i);
    const size_t first = below(3) == 0 ? below(order.size() - 1) : order.size() - 2;
    std::swap(order[first], order[first + 1]);
    std::swap(result.shape[first], result.shape[first + 1]);
    return concat("(", x_.name, ") perm=[", dims(order), "]");
  }

  std::string join(Value& result) {
    const size_t axis = below(x_.shape.size());
    result.shape[axis] *= 2;
    result.size = std::max(x_.size, kInputSize);
    const std::string other = tensor(x_.shape) + range();
    const bool swapped = below(2) == 0;
    return concat("(", swapped ? other : x_.name, ", ", swapped ? x_.name : other, ") axis=", axis);
  }

  std::string slice(Value& result) {
    const size_t axis = below(x_.shape.size());
    const int64_t first = x_.shape[axis] / 3;
    result.shape[axis] -= first;
    return concat("(", x_.name, ", {", first, "}, {", x_.shape[axis], "}, {", axis, "})");
  }

  std::string reshape(Value& result) {
    std::swap(result.shape.back(), result.shape[result.shape.size() - 2]);
    return concat("(", x_.name, ", {", dims(result.shape), "})");
  }

 private:
  /// The distributions of <random> differ between libraries.
  size_t below(size_t limit) { return random_() % limit; }
  int64_t extent() {
    constexpr int64_t kExtents[] = {4, 5, 8, 8, 11, 16};
    return kExtents[below(std::size(kExtents))];
  }

  static std::string dims(const Shape& shape) {
    std::string text;
    for (const int64_t size : shape) text += concat(text.empty() ? "" : ",", size);
    return text;
  }
  std::string tensor(const Shape& shape) const { return concat(dtype_, "[", dims(shape), "]"); }
  std::string range() const { return positive_ ? "~0.5:2" : ""; }
  std::string constness() { return below(4) == 0 ? "" : "const "; }

  std::string ending() {
    const std::vector<std::string> choices = bp::split(op_->rule->choices, '|');
    std::string text = choices.empty() ? ")" : choices[below(choices.size())];
    for (size_t at = 0; (at = text.find("T[")) != std::string::npos;) text.replace(at, 1, dtype_);
    return text;
  }

  /// Weights with which a sum of `terms` is about as large as each term's other factor.
  std::string weights(const Shape& shape, int64_t terms) {
    const double most =
        positive_ ? 1.5 / static_cast<double>(terms) : std::sqrt(2.0 / static_cast<double>(terms));
    return concat(constness(), tensor(shape), "~", bp::number_text(positive_ ? most / 2 : -most, 2),
                  ":", bp::number_text(most, 2));
  }

  std::string bias(int64_t length, Value& result) {
    if (below(3) == 0) return "";
    result.size += kInputSize;
    return concat(", const ", tensor({length}), range());
  }

  /// A second operand: an earlier value, or a new tensor that broadcasts to the first.
  Value operand(bool needs_positive) {
    const Value& earlier = values_[below(values_.size())];
    if (below(4) == 0 && earlier.shape == x_.shape && (earlier.positive || !needs_positive)) {
      return earlier;
    }
    Shape shape = x_.shape;
    const size_t form = below(6);
    if (form == 0) shape = {};
    if (form == 1 || form == 2) shape = {shape.back()};
    if (form == 3) {
      // By channel, or by row.
      shape.assign(std::max<size_t>(shape.size() - 1, 2), 1);
      shape[0] = x_.shape[x_.shape.size() - shape.size()];
    }
    const bool variable = (shape == x_.shape) == (below(4) != 0);
    return {concat(variable ? "" : "const ", tensor(shape), needs_positive ? "~0.5:2" : range()),
            shape, kInputSize, needs_positive || positive_};
  }

  void start(const std::vector<Op>& ops) {
    unsigned traits = 0;
    for (const Op& op : ops) traits |= op.rule->traits;
    positive_ = (traits & kNeedsPositive) != 0;
    const size_t form = below(8);
    Shape shape = {extent(), extent()};
    if ((traits & kNeedsImage) != 0 || (form == 0 && (traits & kNeedsMatrix) == 0)) {
      shape.insert(shape.begin(), {1 + static_cast<int64_t>(below(2)), below(2) == 0 ? 4 : 5});
    } else if (form == 1 && (traits & kNeedsMatrix) == 0) {
      shape.insert(shape.begin(), 2);
    }
    values_ = {{"x", shape, kInputSize, positive_, true}};
    script_ = concat("x = ", tensor(shape), range());
  }

  bool add(const Op& op, Value input, bool is_output) {
    op_ = &op;
    x_ = std::move(input);
    const auto has = [&](Trait trait) { return (op.rule->traits & trait) != 0; };
    if ((has(kNeedsPositive) && !x_.positive) || (has(kNeedsExact) && !x_.exact) ||
        (has(kNeedsMatrix) && x_.shape.size() != 2)) {
      return false;
    }
    Value result{std::string(1, static_cast<char>('a' + values_.size() - 1)), x_.shape,
                 has(kBounded) ? 1 : x_.size, x_.positive && has(kKeepsPositive)};
    if (has(kGrows)) result.size = std::exp(x_.size * 0.75);
    const std::string call = (this->*op.rule->write)(result);
    script_ += concat("; ", is_output ? "!" : "", result.name, " = ", op.name, call);
    values_.push_back(std::move(result));
    return values_.back().size <= kLargest;
  }

  std::string dtype_;
  std::mt19937& random_;
  bool positive_ = false;  ///< Every new tensor is, since some op needs that.
  std::vector<Value> values_;
  std::string script_;
  const Op* op_ = nullptr;  ///< The op being added,
  Value x_;                 ///< and its main operand.
};

constexpr Rule kRules[] = {
    {"Relu Abs Softplus Asinh Atan", &Chain::unary, kKeepsPositive},
    {"Neg Elu Selu Celu HardSwish Mish Swish", &Chain::unary},
    {"Gelu", &Chain::unary, 0, ")|) approximate=tanh"},
    {"LeakyRelu", &Chain::unary, kKeepsPositive, ")|) alpha=0.25|) alpha=1.5"},
    {"Clip", &Chain::unary, 0,
     ", const T[]={0}, const T[]={6})|, const T[]={-0.5}, const T[]={0.75})|, const T[]={0.25})|"
     ", _, T[]={0.5})"},
    {"Sigmoid Tanh Erf Softsign", &Chain::unary, kKeepsPositive | kBounded},
    {"HardSigmoid", &Chain::unary, kKeepsPositive | kBounded, ")|) alpha=0.25 beta=0.625"},
    {"Sin Cos", &Chain::unary, kBounded},
    {"Softmax", &Chain::unary, kBounded, ")|)|) axis=0|) axis=1"},
    {"LogSoftmax", &Chain::unary, 0, ")|) axis=1"},
    {"Exp Expm1 Sinh Cosh", &Chain::unary, kKeepsPositive | kGrows},
    {"Sqrt Reciprocal", &Chain::unary, kNeedsPositive | kKeepsPositive},
    {"Pow", &Chain::unary, kKeepsPositive | kGrows, ", const T[]={2})"},
    {"Log Log1p", &Chain::unary, kNeedsPositive},
    {"Floor Ceil Round Sign", &Chain::unary, kNeedsExact},
    {"Add Mul", &Chain::binary, kKeepsPositive | kAnchors},
    {"Div Max Min Sum Mean", &Chain::binary, kKeepsPositive},
    {"Sub", &Chain::binary},
    {"PRelu", &Chain::prelu, kKeepsPositive},
    {"MatMul", &Chain::matmul, kKeepsPositive | kAnchors},
    {"Gemm", &Chain::gemm, kKeepsPositive | kNeedsMatrix | kAnchors, ")|)|) alpha=0.5 beta=0.75"},
    {"Conv", &Chain::conv, kKeepsPositive | kNeedsImage | kAnchors},
    {"MaxPool AveragePool", &Chain::pool, kKeepsPositive | kNeedsImage},
    {"GlobalAveragePool GlobalMaxPool", &Chain::global_pool, kKeepsPositive | kNeedsImage},
    {"ReduceSum ReduceMean ReduceMax ReduceMin", &Chain::reduce, kKeepsPositive},
    // A large epsilon keeps these well conditioned on any row.
    {"LayerNormalization RMSNormalization", &Chain::norm, 0, ") epsilon=0.0625|) epsilon=0.25"},
    {"BatchNormalization", &Chain::batch_norm},
    {"Transpose", &Chain::transpose, kKeepsPositive},
    {"Concat", &Chain::join, kKeepsPositive},
    {"Slice", &Chain::slice, kKeepsPositive},
};

/// A view, which needs no row.
constexpr Rule kReshape = {"Reshape", &Chain::reshape, kKeepsPositive};

/// The ops with a rule that the device has with this dtype for every variable.
std::vector<Op> usable_ops(const Declarations& declarations, DType dtype) {
  std::set<std::string> declared;
  for (const DeclaredOp& row : declarations.ops) {
    const auto fits = [&](const Binding& set) {
      return set.empty() || std::ranges::count(set, dtype) > 0;
    };
    if (!row.dtypes.empty() && std::ranges::all_of(row.dtypes, fits)) declared.insert(row.op);
  }
  std::vector<Op> ops;
  for (const Rule& rule : kRules) {
    for (const std::string& name : bp::split(rule.ops, ' ')) {
      if (declared.contains(name)) ops.push_back({name, &rule});
    }
  }
  return ops;
}

class Generator {
 public:
  Generator(DType dtype, std::vector<Op> ops) : dtype_(dtype), ops_(std::move(ops)) {
    std::ranges::copy_if(ops_, std::back_inserter(anchors_),
                         [](const Op& op) { return (op.rule->traits & kAnchors) != 0; });
  }

  std::vector<Case> take() { return std::move(cases_); }

  /// Graphs of `length` ops: `ways` for each sequence of ops, or `most` in all if that is fewer.
  void add_sequences(size_t length, size_t ways, size_t most) {
    size_t sequences = 1;
    for (size_t i = 0; i < length; ++i) sequences *= ops_.size();
    for (size_t made = 0; made < std::min(sequences * ways, most); ++made) {
      std::vector<Op> ops;
      size_t digits = sequences > most ? random_() : made;
      for (size_t i = 0; i < length; ++i, digits /= ops_.size())
        ops.push_back(ops_[digits % ops_.size()]);
      // Half of the ways share nothing.
      constexpr Sharing kWays[] = {Sharing::none, Sharing::output, Sharing::none,
                                   Sharing::second_reader};
      add(ops, kWays[(sequences > most ? made : made / sequences) % std::size(kWays)]);
    }
  }

  /// Longer graphs, which often start as fusions do, and sometimes pass through a view.
  void add_chains(size_t count) {
    const size_t wanted = cases_.size() + count;
    for (size_t drawn = 0; drawn < count * kAttempts && cases_.size() < wanted; ++drawn) {
      std::vector<Op> ops(2 + (random_() % (kLongestChain - 1)));
      for (Op& op : ops) {
        const size_t odds = &op == ops.data() ? 3 : 1;
        const std::vector<Op>& pool = random_() % 4 < odds && !anchors_.empty() ? anchors_ : ops_;
        op = pool[random_() % pool.size()];
      }
      if (random_() % 5 == 0) ops.insert(ops.begin() + 1, {kReshape.ops, &kReshape});
      add(ops, static_cast<Sharing>(random_() % static_cast<size_t>(Sharing::count)));
    }
  }

 private:
  void add(const std::vector<Op>& ops, Sharing sharing) {
    std::string script;
    for (int attempt = 0; attempt < kAttempts && script.empty(); ++attempt) {
      const size_t shared = random_() % (ops.size() - 1);
      script = Chain(dtype_, random_).write(ops, sharing, shared);
    }
    if (script.empty()) return;
    Case made{
        concat("graph/", to_string(dtype_), "/"), Kind::graph, script, {Accuracy::chained, dtype_}};
    for (const Op& op : ops) {
      made.name += op.name + "-";
      made.ops.push_back(op.name);
    }
    made.name += concat(++counts_[made.name]);
    cases_.push_back(std::move(made));
  }

  DType dtype_;
  std::vector<Op> ops_;
  std::vector<Op> anchors_;
  std::mt19937 random_;
  std::map<std::string, size_t> counts_;
  std::vector<Case> cases_;
};

}  // namespace

std::vector<Case> graph_cases(const Declarations& declarations, bool thorough) {
  DType dtype = DType::f32;
  std::vector<Op> ops;
  for (const DType candidate : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
    std::vector<Op> usable = usable_ops(declarations, candidate);
    if (usable.size() <= ops.size()) continue;
    dtype = candidate;
    ops = std::move(usable);
  }
  if (ops.empty()) return {};
  const size_t chains = std::min(kLongChains, 10 * ops.size());
  Generator generator(dtype, std::move(ops));
  if (thorough) generator.add_sequences(2, kWaysForEachPair, kMostPairs);
  generator.add_chains(chains);
  if (thorough) generator.add_sequences(3, kWaysForEachTriple, kMostTriples);
  return generator.take();
}

}  // namespace backplane::conformance
