// Whatever can run whole goes first. When nothing can, the largest group that has an atom ready
// gives up all that it can run. Since all other work was done first, few parts result.
#include "route/step_order.hpp"

#include <algorithm>
#include <queue>
#include <set>
#include <unordered_map>

namespace bp {
namespace {

class Orderer {
 public:
  Orderer(const Graph& graph, const Uses& uses, std::span<const int32_t> nodes,
          std::span<const Membership> memberships)
      : graph_(graph), uses_(uses), nodes_(nodes), memberships_(memberships), atoms_(nodes.size()) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      atom(memberships[i]).nodes.push_back(nodes[i]);
      if (memberships[i].group >= 0) ++groups_[memberships[i].group].size;
      each_edge(nodes[i], [&](const Membership& to, bool from_outside) {
        ++atom(to).waiting;
        if (from_outside) ++groups_[to.group].waiting;
      });
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Membership& own = memberships[i];
      if (own.atom == nodes[i] && atom(own).waiting == 0) release(own);
      if (own.group == nodes[i] && groups_[own.group].waiting == 0) ready_.push(own.group);
    }
  }

  void run(const std::function<void(std::span<const int32_t>, bool)>& emit) {
    std::vector<int32_t> step;
    while (!ready_.empty() || !started_.empty()) {
      const Membership next = *find(ready_.empty() ? started_.begin()->second : ready_.top());
      if (!ready_.empty()) ready_.pop();
      step.clear();
      if (next.group < 0) {
        finish(next, step);
        emit(step, true);
        continue;
      }
      Group& group = groups_[next.group];
      while (!group.ready.empty()) {
        const Membership member = group.ready.back();
        group.ready.pop_back();
        finish(member, step);
      }
      started_.erase({-group.size, next.group});
      std::ranges::sort(step);
      emit(step, std::ssize(step) == group.size);
    }
  }

 private:
  struct Atom {
    std::vector<int32_t> nodes;
    int32_t waiting = 0;  ///< For so many inputs from other atoms.
  };
  struct Group {
    int32_t size = 0;
    int32_t waiting = 0;  ///< For so many inputs from outside it.
    std::vector<Membership> ready;
  };

  /// Null for a node that is not to be ordered.
  const Membership* find(int32_t node) const {
    const auto found = std::ranges::lower_bound(nodes_, node);
    return found == nodes_.end() || *found != node ? nullptr
                                                   : &memberships_[found - nodes_.begin()];
  }
  Atom& atom(const Membership& of) { return atoms_[find(of.atom) - memberships_.data()]; }

  /// Calls `visit(reader, whether that is in a group that the node is not in)` for other atoms'
  /// reads.
  template <class Visit>
  void each_edge(int32_t node, const Visit& visit) {
    const Membership& from = *find(node);
    for (const ValueId output : graph_.nodes[node].outputs) {
      if (output == kAbsent) continue;
      for (const int32_t reader : uses_.readers[output]) {
        const Membership* to = find(reader);
        if (to != nullptr && to->atom != from.atom)
          visit(*to, to->group >= 0 && to->group != from.group);
      }
    }
  }

  void release(const Membership& own) {
    if (own.group < 0) return ready_.push(own.atom);
    Group& group = groups_[own.group];
    group.ready.push_back(own);
    started_.emplace(-group.size, own.group);
  }

  void finish(const Membership& own, std::vector<int32_t>& step) {
    for (const int32_t node : atom(own).nodes) {
      step.push_back(node);
      each_edge(node, [&](const Membership& to, bool from_outside) {
        if (--atom(to).waiting == 0) release(to);
        if (from_outside && --groups_[to.group].waiting == 0) ready_.push(to.group);
      });
    }
  }

  const Graph& graph_;
  const Uses& uses_;
  std::span<const int32_t> nodes_;
  std::span<const Membership> memberships_;
  std::vector<Atom> atoms_;  ///< At the places of the nodes that stand for them.
  std::unordered_map<int32_t, Group> groups_;
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> ready_;
  std::set<std::pair<int32_t, int32_t>>
      started_;  ///< Groups with an atom ready, the largest first.
};

}  // namespace

void order_steps(const Graph& graph, const Uses& uses, std::span<const int32_t> nodes,
                 std::span<const Membership> memberships,
                 const std::function<void(std::span<const int32_t>, bool)>& emit) {
  Orderer(graph, uses, nodes, memberships).run(emit);
}

}  // namespace bp
