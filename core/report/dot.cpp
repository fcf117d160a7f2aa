// The Graphviz form of a plan: one box for each step, and an arrow wherever data flows.
#include <array>

#include "report/report.hpp"

namespace bp {
namespace {

/// Light enough for black text, and distinct with the common kinds of colour blindness.
constexpr std::array kColours{"#9ecae1", "#fdd49e", "#a1d99b", "#d4b9da", "#fff7ae", "#fbb4ae"};

std::string escaped(std::string_view name) {
  std::string text;
  for (const char letter : printable(name)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return text;
}

class DotWriter {
 public:
  explicit DotWriter(const Plan& plan) : plan_(plan) {}

  std::string draw(const GraphPlan& graph) {
    sources_.assign(graph.graph.values.size(), {});
    for (const ValueId input : graph.graph.inputs)
      sources_[input] = {port(graph.graph[input].name), -1};
    for (const Segment& segment : graph.segments) {
      for (const Step& step : segment.steps) add(graph, step);
    }
    for (const ValueId output : graph.graph.outputs)
      arrow(sources_[output], {port(graph.graph[output].name), -1});
    return std::exchange(text_, {});
  }

 private:
  struct Box {
    int id = -1;
    int space = -1;  ///< The target, if it has memory of its own.
  };

  int port(const std::string& name) {
    text_ += concat("  n", boxes_, " [label=\"", escaped(name), "\", shape=ellipse];\n");
    return boxes_++;
  }

  void arrow(Box from, Box to) {
    if (from.id < 0 || !arrows_.emplace(from.id, to.id).second) return;
    text_ += concat(
        "  n", from.id, " -> n", to.id,
        from.space == to.space ? "" : " [color=\"#d7301f\", penwidth=2, label=\"copy\"]", ";\n");
  }

  void add(const GraphPlan& graph, const Step& step) {
    const Node& lead = graph.graph.nodes[step.lead];
    const Placement& placement = graph.placements[step.lead];
    if (placement.role == Role::view) {
      sources_[lead.outputs[0]] = sources_[lead.inputs[0]];
      return;
    }
    const int target = placement.target;
    const Box box{boxes_++, target < 0 || plan_.targets[target].host_memory() ? -1 : target};
    std::vector<std::string> ops;
    for (const int32_t n : step.nodes) {
      if (graph.placements[n].role != Role::view) ops.push_back(escaped(graph.graph.nodes[n].op));
    }
    constexpr size_t kShown = 5;
    text_ += concat("  n", box.id, " [label=\"", join(ops, kShown), "\\n", escaped(lead.name),
                    "\\n", target < 0 ? "core" : escaped(plan_.targets[target].name), ", ",
                    name(placement.how), "\", fillcolor=\"",
                    target < 0 ? "white" : kColours.at(target % kColours.size()), "\"];\n");
    for (const int32_t n : step.nodes) {
      for (const ValueId input : graph.graph.nodes[n].inputs) {
        if (input != kAbsent) arrow(sources_[input], box);
      }
    }
    for (const ValueId output : step.outputs) sources_[output] = box;
  }

  const Plan& plan_;
  std::string text_;
  std::vector<Box> sources_;
  std::set<std::pair<int, int>> arrows_;
  int boxes_ = 0;
};

}  // namespace

std::string plan_dot(const Plan& plan) {
  std::string text =
      "digraph plan {\n  node [shape=box, style=filled, fillcolor=white, fontname=sans];\n";
  DotWriter writer(plan);
  each_graph(plan.main, [&](const GraphPlan& graph) { text += writer.draw(graph); });
  return text + "}\n";
}

}  // namespace bp
