// Rebuilding a graph's list of nodes in order, with nothing matched or merged on the way.
#pragma once

#include <utility>

#include "graph/builder.hpp"
#include "graph/infer.hpp"

namespace bp {

/// Takes the graph's nodes away. Each is then kept, or has new ones stand in for it.
class Appender : public Builder {
 public:
  explicit Appender(Graph& graph) : Builder(graph), old_nodes_(std::exchange(graph.nodes, {})) {}

  const std::vector<Node>& old_nodes() const { return old_nodes_; }
  void keep(Node node) { graph().nodes.push_back(std::move(node)); }
  /// Later nodes are named after `stem`, and do the work of these nodes of the file.
  void work_for(std::string stem, std::vector<int32_t> origins = {}) {
    stem_ = std::move(stem);
    origins_ = std::move(origins);
  }

 private:
  ValueIds place(Node node) override {
    infer_outputs(graph(), node);
    node.origins = origins_;
    return graph().nodes.emplace_back(std::move(node)).outputs;
  }

  std::vector<Node> old_nodes_;
  std::vector<int32_t> origins_;
};

}  // namespace bp
