#include "ort_provider/partition.hpp"

#include <map>
#include <numeric>

namespace backplane::ort {
namespace {

constexpr size_t kNone = SIZE_MAX;

struct Uses {
  size_t producer = kNone;
  NodeIds readers;
  bool is_output = false;
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Runtime& runtime) : graph_(graph), runtime_(runtime) {
    for (size_t id = 0; id < graph.nodes.size(); ++id) {
      const Node& node = graph.nodes[id];
      reasons_.push_back(node.obstacle);
      for (const std::string& name : node.reads) uses_[name].readers.push_back(id);
      for (const std::string& name : node.outputs) uses_[name].producer = id;
    }
    for (const std::string& name : graph.outputs) uses_[name].is_output = true;
  }

  /// Leaving a node to the host may split a part, which gives it new edges to check.
  Partition run() && {
    std::vector<NodeIds> parts;
    do {
      parts = group();
    } while (leave_sequences_at_edges() || leave_unplannable(parts));
    return {std::move(parts), std::move(reasons_)};
  }

 private:
  bool taken(size_t id) const { return id != kNone && reasons_[id].empty(); }

  /// A node's level counts the most times that a path to it passes from Backplane to the host.
  /// Nodes of different levels cannot share a part, and those of one level always can.
  std::vector<NodeIds> group() {
    levels_.assign(graph_.nodes.size(), 0);
    std::vector<bool> constant(graph_.nodes.size());
    for (size_t id = 0; id < levels_.size(); ++id) {
      constant[id] = taken(id);
      for (const std::string& name : graph_.nodes[id].reads) {
        const size_t from = uses_.at(name).producer;
        const bool known = from == kNone ? bool(graph_.values.at(name).constant) : constant[from];
        constant[id] = constant[id] && known;
        if (from == kNone) continue;
        levels_[id] = std::max(levels_[id], levels_[from] + (taken(from) && !taken(id) ? 1 : 0));
      }
    }
    for (size_t id = levels_.size(); id-- > 0;) {
      if (constant[id]) move_to_first_reader(id);
    }
    std::map<size_t, NodeIds> by_level;
    for (size_t id = 0; id < levels_.size(); ++id) {
      if (taken(id)) by_level[levels_[id]].push_back(id);
    }
    std::vector<NodeIds> parts;
    parts.reserve(by_level.size());
    for (auto& [level, ids] : by_level) parts.push_back(std::move(ids));
    return parts;
  }

  /// Work on weights, such as dequantising them, is constant only in its reader's own part.
  void move_to_first_reader(size_t id) {
    size_t latest = kNone;
    for (const std::string& name : graph_.nodes[id].outputs) {
      for (const size_t reader : uses_.at(name).readers) {
        latest = std::min(latest, levels_[reader] - (taken(reader) ? 0 : 1));
      }
    }
    if (latest != kNone) levels_[id] = latest;
  }

  bool crosses_edge(const Uses& uses) const {
    return uses.is_output || !taken(uses.producer) ||
           std::ranges::any_of(uses.readers, [&](size_t reader) {
             return !taken(reader) || levels_[reader] != levels_[uses.producer];
           });
  }

  /// A model's inputs and outputs are tensors. Returns whether any node was given up.
  bool leave_sequences_at_edges() {
    std::vector<std::string_view> pending;
    for (const auto& [name, uses] : uses_) {
      if (is_container(name) && crosses_edge(uses)) pending.push_back(name);
    }
    bool changed = false;
    while (!pending.empty()) {
      const std::string name(pending.back());
      pending.pop_back();
      NodeIds touching = uses_.at(name).readers;
      touching.push_back(uses_.at(name).producer);
      for (const size_t id : touching) {
        if (!taken(id)) continue;
        changed = true;
        reasons_[id] = "the host needs '" + name + "', which is a sequence or an optional";
        for (const Names* names : {&graph_.nodes[id].reads, &graph_.nodes[id].outputs}) {
          for (const std::string& other : *names) {
            if (other != name && is_container(other)) pending.push_back(other);
          }
        }
      }
    }
    return changed;
  }

  bool is_container(std::string_view name) const {
    return !name.empty() && !graph_.values.at(std::string(name)).is_tensor();
  }

  /// Returns whether any node was given up.
  bool leave_unplannable(const std::vector<NodeIds>& parts) {
    bool changed = false;
    for (const NodeIds& part : parts) {
      if (outputs_of(part).empty()) {
        for (const size_t id : part) reasons_[id] = "nothing reads its outputs";
        changed = true;
      } else if (bisect(part)) {
        changed = true;
      }
    }
    return changed;
  }

  /// Gives up the smallest runs of nodes that cannot be planned, and says whether there were any.
  /// Most graphs pass whole, at the cost of one plan.
  bool bisect(std::span<const size_t> ids) {
    const std::string reason = refusal(ids);
    if (reason.empty()) return false;
    if (ids.size() > 1) {
      const bool in_first = bisect(ids.first(ids.size() / 2));
      if (bisect(ids.subspan(ids.size() / 2)) || in_first) return true;
    }
    for (const size_t id : ids) reasons_[id] = reason;
    return true;
  }

  /// Empty if the nodes can be planned.
  std::string refusal(std::span<const size_t> ids) const {
    Names outputs = outputs_of(ids);
    if (outputs.empty()) {
      outputs = graph_.nodes[ids.back()].outputs;
      std::erase(outputs, "");
    }
    try {
      // With `strict`, a rerouted node must fail the session, and not go quietly to the host.
      runtime_.plan(build_model(graph_, ids, outputs), {{"strict", "off"}, {"rewrite", "off"}});
      return {};
    } catch (const Error& error) {
      if (error.status() != BP_UNSUPPORTED && error.status() != BP_INVALID) throw;
      return error.what();
    }
  }

  Names outputs_of(std::span<const size_t> ids) const {
    const auto outside = [&](size_t id) { return !std::ranges::binary_search(ids, id); };
    Names outputs;
    for (const size_t id : ids) {
      for (const std::string& name : graph_.nodes[id].outputs) {
        const Uses& uses = uses_.at(name);
        if (uses.is_output || std::ranges::any_of(uses.readers, outside)) outputs.push_back(name);
      }
    }
    return outputs;
  }

  const Graph& graph_;
  const Runtime& runtime_;
  std::unordered_map<std::string_view, Uses> uses_;
  Names reasons_;
  std::vector<size_t> levels_;
};

}  // namespace

Partition partition(const Graph& graph, const Runtime& runtime) {
  return Partitioner(graph, runtime).run();
}

}  // namespace backplane::ort
