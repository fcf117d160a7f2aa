// Seeded random ops in a body that runs many times.
#pragma once

#include <backplane/plugin.h>

#include <list>
#include <vector>

namespace bp {

/// A kernel's graph, with each `seed` attribute replaced by one that depends on it and on `draw`.
/// So a node gives new numbers each time that one run reaches it, and every run gives the same.
class ReseededGraph {
 public:
  /// `draw` counts from 1. `graph` must outlive this.
  ReseededGraph(const bp_graph& graph, uint64_t draw);
  ReseededGraph(const ReseededGraph&) = delete;
  ReseededGraph& operator=(const ReseededGraph&) = delete;

  const bp_graph* get() const { return &graph_; }

 private:
  struct Copy {
    bp_node node{};
    std::vector<const bp_attribute*> attributes;
    bp_attribute seed{};
    int64_t integer = 0;
    float real = 0;
  };

  bp_graph graph_;
  std::vector<const bp_node*> nodes_;
  std::list<Copy> copies_;
};

}  // namespace bp
