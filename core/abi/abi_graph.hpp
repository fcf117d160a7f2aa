// Showing nodes of the core's graph to a plugin.
#pragma once

#include <functional>
#include <list>

#include "abi/plugin_call.hpp"
#include "abi/target.hpp"
#include "graph/graph.hpp"

namespace bp {

/// Whether a kernel from this row reads the node's input on the host.
bool reads_on_host(const Node& node, const bp_op* row, size_t input);

/// The part of a bp_graph that is the same at every stage. The nodes must outlive it. Each
/// is shown in the form of its row's opset.
class AbiGraph {
 public:
  struct Member {
    const Node* node = nullptr;
    const bp_op* row = nullptr;  ///< Null for views and foldable nodes.
    bool foldable = false;
  };
  /// An entry of bp_graph.values. A value read both on the host and on the device has two.
  struct Entry {
    ValueId value = kAbsent;
    bool host = false;
    bool produced = false;  ///< By one of the members.
    bool output = false;    ///< Produced, and needed outside.
  };

  AbiGraph(const Graph& graph, std::span<const Member> members,
           const std::function<bool(ValueId)>& needed_outside);
  /// One node, all of whose outputs are needed.
  AbiGraph(const Graph& graph, const Node& node, const bp_op* row);
  AbiGraph(const AbiGraph&) = delete;
  AbiGraph& operator=(const AbiGraph&) = delete;

  std::span<const Entry> entries() const { return entries_; }
  /// Throws for an index, from a plugin, that is out of range.
  const Entry& entry(int32_t index) const;
  std::span<const bp_node* const> nodes() const { return node_list_; }

 private:
  struct AttributeStore {
    bp_attribute raw{};
    std::vector<const char*> strings;
    bp_value tensor{};
    Bytes bytes;
  };
  struct NodeStore {
    bp_node raw{};
    std::string domain;
    std::vector<int32_t> inputs;
    std::vector<int32_t> outputs;
    std::vector<const bp_attribute*> attributes;
  };

  const bp_attribute* describe(const std::string& name, const Attribute& attribute);
  void describe(const Member& member, NodeStore& store);

  std::list<Node> downgraded_;
  std::vector<Entry> entries_;
  std::list<AttributeStore> attributes_;
  std::vector<NodeStore> nodes_;
  std::vector<const bp_node*> node_list_;
};

/// A bp_graph with what one stage knows of the values. Moving it keeps its pointers valid, but for
/// the one that `graph` returns.
class Frame {
 public:
  Frame() = default;
  Frame(const AbiGraph& abi, const std::function<const Facts&(ValueId)>& facts);
  /// With the graph's own facts. Constants get flags, and ids that are never reused.
  Frame(const AbiGraph& abi, const Graph& graph);
  Frame(Frame&&) = default;
  Frame& operator=(Frame&&) = default;

  const bp_graph* graph() const { return &graph_; }
  bp_value& operator[](size_t index) { return values_[index]; }
  const bp_value& operator[](size_t index) const { return values_[index]; }

 private:
  std::vector<int64_t> dims_;
  std::vector<bp_value> values_;
  std::vector<const bp_value*> value_list_;
  bp_graph graph_{};
};

/// A call with the fields that exist at every stage.
bp_call make_call(const Target& target, const bp_kernel* kernel, const Frame& frame,
                  CallServices& services);

/// The services of `check` and `group`: only small stored constants can be read.
class PlanningServices : public CallServices {
 public:
  PlanningServices(const AbiGraph& abi, const Graph& graph) : abi_(abi), graph_(graph) {}
  const void* constant(int32_t value) override;

 private:
  const AbiGraph& abi_;
  const Graph& graph_;
  std::vector<Bytes> loaded_;
};

}  // namespace bp
