#include "graph/kv_caches.hpp"

#include <algorithm>

#include "graph/infer.hpp"

namespace bp {
namespace {

constexpr std::string_view kOp = "GroupQueryAttention";
constexpr size_t kPastKey = 3;
constexpr size_t kTotal = 6;

std::optional<size_t> place_in(const std::vector<ValueId>& list, ValueId value) {
  if (std::ranges::count(list, value) != 1) return std::nullopt;
  return std::ranges::find(list, value) - list.begin();
}

class Finder {
 public:
  explicit Finder(Graph graph) : graph_(std::move(graph)), uses_(graph_) { infer_graph(graph_); }

  KvCaches find() const {
    KvCaches found;
    std::vector<const Node*> nodes;
    for (const Node& node : graph_.nodes) {
      if (node.op != kOp) continue;
      nodes.push_back(&node);
      for (const size_t i : {0, 1}) add_cache(node, i, found.caches);
    }
    if (found.caches.size() == 2 * nodes.size()) found.length = find_length(nodes);
    return found;
  }

 private:
  void add_cache(const Node& node, size_t which, std::vector<KvCaches::Cache>& caches) const {
    const ValueId past = node.inputs[kPastKey + which];
    const ValueId present = node.output(1 + which);
    const auto input = place_in(graph_.inputs, past);
    const auto output = place_in(graph_.outputs, present);
    if (input && output && uses_.readers[past].size() == 1 && !uses_.is_output[past] &&
        uses_.readers[present].empty()) {
      caches.push_back({*input, *output, node.get_int("sliding_window_cache") != 0,
                        node.get_int("local_window_size")});
    }
  }

  std::vector<KvCaches::Axis> input_axes_of(const Dim& extent) const {
    std::vector<KvCaches::Axis> axes;
    for (size_t input = 0; input < graph_.inputs.size(); ++input) {
      const Facts& facts = graph_[graph_.inputs[input]].facts;
      for (size_t axis = 0; std::cmp_less(axis, facts.rank()); ++axis) {
        if ((*facts.shape)[axis] == extent) axes.push_back({input, axis});
      }
    }
    return axes;
  }

  std::optional<KvCaches::Length> find_length(std::span<const Node* const> nodes) const {
    const Facts& query = graph_[nodes[0]->inputs[0]].facts;
    const ValueId total = nodes[0]->inputs[kTotal];
    const std::optional<Dims>& elements = graph_[total].facts.ints;
    const auto agrees = [&](const Node* node) {
      const ValueId own = node->inputs[kTotal];
      return (own == total || (elements && graph_[own].facts.ints == elements)) &&
             graph_[node->inputs[0]].facts.rank() == 3;
    };
    if (!std::ranges::all_of(nodes, agrees)) return std::nullopt;
    const std::vector<KvCaches::Axis> tokens = input_axes_of((*query.shape)[1]);
    if (tokens.empty()) return std::nullopt;
    if (const auto input = place_in(graph_.inputs, total)) {
      if (!only_gives_totals(total, {})) return std::nullopt;
      return KvCaches::Length{*input, std::nullopt, tokens[0]};
    }
    if (!elements || elements->size() != 1 || elements->at(0).is_constant()) return std::nullopt;
    const std::vector<KvCaches::Axis> masks = input_axes_of(elements->at(0));
    if (masks.size() != 1 || !can_pad(masks[0])) return std::nullopt;
    return KvCaches::Length{masks[0].input, masks[0].axis, tokens[0]};
  }

  /// Whether the input is only summed along the axis, and measured for the nodes' total.
  bool can_pad(const KvCaches::Axis& at) const {
    const ValueId mask = graph_.inputs[at.input];
    const Dims& shape = *graph_[mask].facts.shape;
    Dims others = shape;
    others.erase(others.begin() + static_cast<ptrdiff_t>(at.axis));
    const auto allows = [&](int32_t n) {
      const Node& node = graph_.nodes[n];
      if (node.op == "Shape") return only_gives_totals(node.outputs[0], others);
      const std::optional<Dims>& sums = graph_[node.outputs[0]].facts.shape;
      return node.op == "ReduceSum" && node.input(1) != mask && sums && is_made_of(*sums, others);
    };
    return at.axis + 1 == shape.size() && contains(kIntegers, graph_[mask].facts.dtype) &&
           !uses_.is_output[mask] && std::ranges::all_of(uses_.readers[mask], allows);
  }

  static bool is_made_of(const Dims& dims, const Dims& allowed) {
    return std::ranges::all_of(dims, [&](const Dim& dim) {
      return dim.is_constant() || std::ranges::count(allowed, dim) > 0;
    });
  }

  /// Whether all that depends on the value's elements, but for those in `harmless`, is a total.
  bool only_gives_totals(ValueId start, const Dims& harmless) const {
    std::vector<bool> seen(graph_.values.size());
    for (std::vector<ValueId> open{start}; !open.empty();) {
      const ValueId value = open.back();
      open.pop_back();
      const std::optional<Dims>& elements = graph_[value].facts.ints;
      if (seen[value] || (elements && is_made_of(*elements, harmless))) continue;
      seen[value] = true;
      if (uses_.is_output[value]) return false;
      for (const int32_t n : uses_.readers[value]) {
        const Node& node = graph_.nodes[n];
        if (node.op == kOp && place_in(node.inputs, value) == kTotal) continue;
        if (node.outputs.size() != 1 || !graph_[node.outputs[0]].facts.ints) return false;
        open.push_back(node.outputs[0]);
      }
    }
    return true;
  }

  Graph graph_;
  Uses uses_;
};

}  // namespace

KvCaches find_kv_caches(const Graph& graph) {
  return std::ranges::count(graph.nodes, kOp, &Node::op) == 0 ? KvCaches() : Finder(graph).find();
}

}  // namespace bp
