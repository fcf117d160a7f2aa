// `backplane compare`
#include <cmath>
#include <optional>
#include <set>

#include "commands.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "settings.hpp"
#include "tooling/elements.hpp"
#include "tooling/reports.hpp"

namespace backplane::cli {
namespace {

using Nodes = std::vector<PlannedNode>;

/// How far a value is from the reference's.
struct Difference {
  PlannedNode node;
  std::string value;
  /// The largest error as a share of the value's largest magnitude. Infinite for a mismatch that
  /// has no size, such as NaN or another shape.
  double error = 0;
  std::string detail;
};

void measure(const Tensor& actual, const Tensor& expected, Difference& difference) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    difference.error = INFINITY;
    difference.detail =
        "it is " + type_text(actual) + ", where reference gives " + type_text(expected);
    return;
  }
  const std::vector<double> got = elements(actual);
  const std::vector<double> wanted = elements(expected);
  // Rounding in the floats before it may move a quantised value by one step.
  const double slack = actual.dtype() == DType::u8 || actual.dtype() == DType::i8 ? 1 : 0;
  double scale = 0;
  double worst = slack;
  std::optional<size_t> where;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(wanted[i])) scale = std::max(scale, std::fabs(wanted[i]));
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double gap = std::isnan(got[i] - wanted[i]) ? INFINITY : std::fabs(got[i] - wanted[i]);
    if (gap > worst) {
      worst = gap;
      where = i;
    }
  }
  if (!where) return;
  difference.error = worst / scale;
  difference.detail = "element " + std::to_string(*where) + " of " + type_text(actual) + " is " +
                      number_text(got[*where]) + ", where reference gives " +
                      number_text(wanted[*where]);
}

/// The limit for a value that has passed through numbers of this precision.
double tolerance_for(const std::string& precision) {
  if (precision == "bf16" || precision == "int8") return 5e-2;
  return precision == "f16" || precision == "tf32" ? 1e-2 : 1e-4;
}

bool computes_tensors(const PlannedNode& node) {
  const bool tensors = node.op.find("Sequence") == std::string::npos &&
                       node.op.find("Optional") == std::string::npos;
  return (tensors || node.op == "ReverseSequence") && node.how != "skipped" &&
         node.how != "folded" && node.how != "shape";
}

bool is_random(const PlannedNode& node) {
  return node.op.starts_with("Random") || node.op == "Bernoulli" || node.op == "Multinomial" ||
         node.op == "Dropout";
}

bool quantizes(const PlannedNode& node) {
  return node.op.ends_with("QuantizeLinear") || node.op.starts_with("QLinear");
}

const std::string& kernel_of(const PlannedNode& node) {
  return node.fused_into.empty() ? node.name : node.fused_into;
}

/// The last node of each kernel. Asking for these results leaves the device's fusion as it is.
Nodes kernel_ends(const Nodes& nodes) {
  std::set<std::string> fused;
  for (const PlannedNode& node : nodes) {
    if (!node.fused_into.empty()) fused.insert(node.fused_into);
  }
  Nodes ends;
  std::set<std::string> seen;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const std::string& kernel = kernel_of(*node);
    if (!fused.contains(kernel) || seen.insert(kernel).second) ends.push_back(*node);
  }
  return {ends.rbegin(), ends.rend()};
}

/// A seed that the command line gives comes later, and wins.
Settings seeded(Settings settings) {
  settings.runtime.insert(settings.runtime.begin(), {"seed", "0"});
  return settings;
}

class Comparison {
 public:
  explicit Comparison(const Arguments& arguments)
      : settings_(seeded(Settings(arguments))),
        runtime_(settings_.runtime),
        model_(Model::load(arguments.subject, settings_.model)),
        asked_tolerance_(arguments.tolerance),
        tolerance_(tolerance_for(arguments.precision)) {
    settings_.plan.emplace_back("weigh", "off");
  }

  double tolerance() const { return asked_tolerance_ < 0 ? tolerance_ : asked_tolerance_; }

  /// Settles the inputs. Returns the nodes that kernels compute, as a whole run placed them.
  Nodes computed_nodes(const Arguments& arguments) {
    const Program program = runtime_.compile(model_, "", settings_.plan);
    inputs_ = load_or_generate_inputs(program, arguments);
    program.run(inputs_);
    remark(program.plan().report());
    Nodes nodes = planned_nodes(program.plan());
    std::erase_if(nodes, [](const PlannedNode& node) { return !computes_tensors(node); });
    // Two devices draw different numbers from one seed, so reference draws for both.
    for (const PlannedNode& node : nodes) {
      if (is_random(node)) settings_.plan.emplace_back("pin." + node.name, "reference");
    }
    // A value near a boundary may be quantised either way, and all that follows shows it.
    if (std::ranges::any_of(nodes, quantizes)) tolerance_ = tolerance_for("int8");
    return nodes;
  }

  /// The difference of each result of these nodes, in order.
  std::vector<Difference> differences(const Nodes& nodes) {
    std::vector<Difference> list;
    std::vector<std::string> names;
    for (const PlannedNode& node : nodes) {
      for (const std::string& name : node.outputs) {
        if (name.empty()) continue;
        list.push_back({node, name, 0, ""});
        names.push_back(name);
      }
    }
    if (names.empty()) return list;
    const Model model = model_.select(names);
    const Options plainly = {{"strict", "off"}, {"precision", "exact"}};
    const auto expected = runtime_.compile(model, "reference", plainly).run(inputs_);
    const auto actual = runtime_.compile(model, "", settings_.plan).run(inputs_);
    for (size_t i = 0; i < list.size(); ++i) {
      measure(actual[i], expected[i], list[i]);
      tolerance_ = std::max(tolerance_, tolerance_for(to_string(expected[i].dtype())));
    }
    return list;
  }

  std::optional<Difference> first_departure(const std::vector<Difference>& list) const {
    for (const Difference& difference : list) {
      if (difference.error > tolerance()) return difference;
    }
    return std::nullopt;
  }

 private:
  Settings settings_;
  Runtime runtime_;
  Model model_;
  Inputs inputs_;
  double asked_tolerance_;
  double tolerance_;
};

std::string node_text(const PlannedNode& node) {
  return quote(node.name) + " (" + printable(node.op) + " on " + node.device + ")";
}

/// Looks inside a fused kernel that departs. Returns a remark if only the fused form does.
std::string narrow(Comparison& comparison, const Nodes& nodes, Difference& departure) {
  Nodes group;
  std::vector<std::string> ops;
  for (const PlannedNode& node : nodes) {
    if (kernel_of(node) != kernel_of(departure.node)) continue;
    group.push_back(node);
    ops.push_back(printable(node.op));
  }
  if (group.size() < 2) return "";
  if (const auto inside = comparison.first_departure(comparison.differences(group))) {
    departure = *inside;
    return "";
  }
  return "\n  It ends a fused kernel (" + join(ops, 8) + "), whose nodes agree one by one.";
}

}  // namespace

Status compare(const Arguments& arguments) {
  Comparison comparison(arguments);
  const Nodes nodes = comparison.computed_nodes(arguments);
  const std::vector<Difference> list = comparison.differences(kernel_ends(nodes));
  const std::string limit = "(the tolerance is " + number_text(comparison.tolerance(), 3) + ")";
  if (auto departure = comparison.first_departure(list)) {
    const std::string fusion = narrow(comparison, nodes, *departure);
    print("The first node that departs from reference is " + node_text(departure->node) + ".\n  " +
          quote(departure->value) + " has a relative error of " + number_text(departure->error, 3) +
          " " + limit + ":\n  " + departure->detail + "." + fusion);
    return kFailure;
  }
  std::string text = "All " + std::to_string(list.size()) + " values agree with reference.";
  const auto worst = std::ranges::max_element(list, {}, &Difference::error);
  if (worst != list.end() && worst->error > 0) {
    text += "\nThe largest relative error is " + number_text(worst->error, 3) + " " + limit +
            ", at " + node_text(worst->node) + ".";
  }
  print(text);
  return kSuccess;
}

}  // namespace backplane::cli
