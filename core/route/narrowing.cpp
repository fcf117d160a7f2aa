// Narrowing leaves a number a relative error of 2^-8 or 2^-11. That is noise in an activation, but
// not in a position, an angle or a mask, whose absolute error counts, nor beyond the narrow range.
// Such values are found by where they come from and by what they go to.
#include "route/narrowing.hpp"

#include <algorithm>
#include <unordered_map>

#include "graph/builder.hpp"
#include "graph/inference.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrites/constant_reader.hpp"

namespace bp {
namespace {

/// Whether a dtype has integers that a half cannot hold.
bool is_wide_integer(DType dtype) { return contains(kIntegers, dtype) && bits(dtype) > 8; }

bool multiplies(const Node& node) {
  return is_product(node) || is_one_of(node.op, {"Div", "Einsum", "Mul"});
}

/// Whether the results are small, whatever the size of the inputs.
bool is_bounded(const Graph& graph, const Node& node) {
  constexpr double kSmallBound = 64;
  const auto is_small = [&](ValueId id) {
    return id != kAbsent && graph[id].facts.reals &&
           std::abs(graph[id].facts.reals->at(0)) <= kSmallBound;
  };
  if (node.op == "Clip") return is_small(node.input(1)) && is_small(node.input(2));
  return node.op.ends_with("Normalization") ||
         is_one_of(node.op, {"Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh"});
}

/// Whether it is the kind of arithmetic that positions and angles go through, as an activation
/// function or a norm is not.
bool is_plain_arithmetic(const Graph& graph, const Node& node) {
  if (node.def == nullptr || is_bounded(graph, node)) return false;
  return node.def->is(kView | kMovement) || multiplies(node) || node.op.starts_with("Reduce") ||
         is_one_of(node.op, {"Abs",       "Add",    "AveragePool",
                             "Cast",      "Ceil",   "Clip",
                             "Compress",  "CumSum", "Exp",
                             "Floor",     "Log",    "Max",
                             "Mean",      "Min",    "Mod",
                             "Neg",       "Pow",    "Reciprocal",
                             "Resize",    "Round",  "ScatterElements",
                             "ScatterND", "Sqrt",   "Sub",
                             "Sum",       "Where"});
}

/// Whether the node takes this input as an angle, a coordinate or a whole number.
bool reads_exactly(const Graph& graph, const Node& node, size_t input) {
  if (node.def == nullptr) return false;
  if (node.def->input(input).shape_input) return true;
  if (node.op == "Cast") return is_wide_integer(graph[node.outputs[0]].facts.dtype);
  if (is_one_of(node.op, {"GridSample", "MaxRoiPool", "RoiAlign"})) return input == 1;
  return is_one_of(node.op, {"AffineGrid", "Ceil", "Cos", "Equal", "Floor", "Mod", "OneHot",
                             "Round", "Sin", "Tan"});
}

/// Whether an elementwise op would overflow a half, magnify its error, or test its last bit.
bool needs_range_or_digits(const Node& node) {
  if (node.op == "Mul") return node.inputs[0] == node.inputs[1];
  return is_one_of(node.op, {"Acos",           "Acosh", "Asin",        "Atanh", "Ceil",  "Cos",
                             "Cosh",           "Equal", "Exp",         "Expm1", "Floor", "Greater",
                             "GreaterOrEqual", "Less",  "LessOrEqual", "Log",   "Mod",   "Pow",
                             "Reciprocal",     "Round", "Sin",         "Sinh",  "Tan"});
}

/// For each value, whether plain arithmetic leads from it to a node that reads exactly.
std::vector<bool> find_exactly_read(const Graph& graph) {
  std::vector<bool> exact(graph.values.size());
  const auto mark = [&](ValueId id) {
    if (id != kAbsent && contains(kFloats, graph[id].facts.dtype)) exact[id] = true;
  };
  const auto is_marked = [&](ValueId id) { return id != kAbsent && exact[id]; };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool passes =
        std::ranges::any_of(node->outputs, is_marked) && is_plain_arithmetic(graph, *node);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (passes || reads_exactly(graph, *node, i)) mark(node->inputs[i]);
    }
    for (const Graph& body : node->bodies) {
      const std::vector<bool> inside = find_exactly_read(body);
      for (ptrdiff_t i = 1; i <= std::ssize(body.inputs); ++i) {
        if (inside[body.inputs.end()[-i]]) mark(node->inputs.end()[-i]);
      }
    }
  }
  return exact;
}

class Examiner {
 public:
  Examiner(const Graph& graph, DType narrow)
      : graph_(graph),
        narrow_(narrow),
        uses_(graph),
        reader_(graph,
                [this](ValueId id) {
                  return uses_.producer[id] < 0 ? nullptr : &graph_.nodes[uses_.producer[id]];
                }),
        exactly_read_(find_exactly_read(graph)),
        from_integers_(graph.values.size()),
        out_of_range_(graph.values.size()) {}

  /// Takes the nodes in order.
  const char* examine(const Node& node) {
    if (node.def == nullptr) return nullptr;
    const ValueIds inputs = float_inputs(node);
    const auto any_input = [&](const std::vector<bool>& flags) {
      return std::ranges::any_of(inputs, [&](ValueId id) { return bool{flags[id]}; });
    };
    const Fit fit = fit_of_constants(node, inputs);
    const bool counts = any_input(from_integers_);
    const bool beyond = any_input(out_of_range_) || fit == Fit::out_of_range;
    const bool gives_counts = starts_counting(node) || (counts && keeps_counting(node, inputs));
    for (const ValueId output : node.outputs) {
      if (output == kAbsent) continue;
      from_integers_[output] = gives_counts;
      out_of_range_[output] = beyond && !is_bounded(graph_, node);
    }
    if (counts) return "it reads positions, or other values made from integers";
    if (beyond) return "its values may be out of that dtype's range";
    if (fit != Fit::fits) return "one of its constants needs more digits";
    if (node.output(0) != kAbsent && exactly_read_[node.outputs[0]]) {
      return "its result is used as an angle, a coordinate or a whole number";
    }
    if (is_outer_product(node)) return "an outer product gains nothing from it";
    return needs_range_or_digits(node) ? "this op needs more digits or range" : nullptr;
  }

 private:
  enum class Fit { fits, needs_digits, out_of_range };

  /// Those that narrowing the node would narrow, and those that it might carry on from a Cast.
  ValueIds float_inputs(const Node& node) const {
    ValueIds inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const Operand& operand = node.def->input(i);
      if (id != kAbsent && contains(kFloats, graph_[id].facts.dtype) && !operand.shape_input &&
          !operand.metadata_only && !is_attention_mask(node, i)) {
        inputs.push_back(id);
      }
    }
    return inputs;
  }

  bool starts_counting(const Node& node) const {
    return node.op == "Range" ||
           (node.op == "Cast" && is_wide_integer(graph_[node.inputs[0]].facts.dtype));
  }

  /// An activation times a count, such as a mask of ones and zeros, is an activation.
  bool keeps_counting(const Node& node, const ValueIds& inputs) const {
    const auto is_activation = [&](ValueId id) {
      return !graph_[id].constant && !from_integers_[id];
    };
    return is_plain_arithmetic(graph_, node) &&
           !(multiplies(node) && std::ranges::any_of(inputs, is_activation));
  }

  bool is_outer_product(const Node& node) const {
    if (node.op != "MatMul" && node.op != "Gemm") return false;
    const Facts& left = graph_[node.inputs[0]].facts;
    const int inner = left.rank() - (node.get_int("transA") != 0 ? 2 : 1);
    return inner >= 0 && (*left.shape)[inner] == 1;
  }

  bool overflows(double number) const {
    return std::isfinite(number) && !std::isfinite(rounded(narrow_, number));
  }

  /// Tables are never narrowed, and weights are worth reading only for f16's small range.
  bool is_worth_reading(const Node& node, ValueId constant) const {
    const std::optional<Shape> shape = graph_[constant].facts.fixed_shape();
    if (shape && element_count(*shape) <= kQuickToRead) return true;
    if (is_product(node)) return narrow_ == DType::f16;
    return node.def->is(kElementwise) || node.op == "Concat";
  }

  Fit fit_of(const Node& node, ValueId constant) {
    const Fit unknown = is_product(node) ? Fit::fits : Fit::needs_digits;
    if (!is_worth_reading(node, constant)) return unknown;
    const auto [found, is_new] = magnitudes_.try_emplace(constant);
    if (is_new) found->second = reader_.magnitudes(constant);
    if (!found->second) return unknown;
    const double largest = found->second->largest;
    const bool underflows = largest > 0 && largest < smallest_normal(narrow_);
    const bool only_limits = is_one_of(node.op, {"Clip", "Max", "Min"});
    const bool scales = multiplies(node) && constant != node.input(2);
    if ((overflows(largest) && !only_limits) || (underflows && scales)) return Fit::out_of_range;
    // Past this, not even whole numbers are exact. An offset must also leave room for a fraction.
    const double last_whole = narrow_ == DType::f16 ? 2048 : 256;
    if (is_product(node)) return largest > last_whole ? Fit::needs_digits : Fit::fits;
    return underflows || largest > last_whole / 4 ? Fit::needs_digits : Fit::fits;
  }

  Fit fit_of_constants(const Node& node, const ValueIds& inputs) {
    if (node.op == "ConstantOfShape" && contains(kFloats, graph_[node.outputs[0]].facts.dtype)) {
      return overflows(fill_of(node)) ? Fit::out_of_range : Fit::fits;
    }
    // A constant is judged by its readers, from its own numbers.
    if (node.output(0) != kAbsent && graph_[node.outputs[0]].constant) return Fit::fits;
    Fit worst = Fit::fits;
    for (const ValueId id : inputs) {
      if (graph_[id].constant) worst = std::max(worst, fit_of(node, id));
    }
    return worst;
  }

  const Graph& graph_;
  DType narrow_;
  Uses uses_;
  ConstantReader reader_;
  std::vector<bool> exactly_read_;
  std::vector<bool> from_integers_;
  std::vector<bool> out_of_range_;
  std::unordered_map<ValueId, std::optional<Magnitudes>> magnitudes_;
};

}  // namespace

bool is_product(const Node& node) {
  return node.op == "MatMul" || node.op == "Gemm" ||
         (node.def != nullptr && node.def->is(kHeavy) && node.def->is(kSpatial));
}

std::vector<const char*> find_objections(const Graph& graph, DType narrow) {
  Examiner examiner(graph, narrow);
  std::vector<const char*> objections;
  for (const Node& node : graph.nodes) objections.push_back(examiner.examine(node));
  return objections;
}

}  // namespace bp
