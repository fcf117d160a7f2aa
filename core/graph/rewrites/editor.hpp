// One pass over a graph, in which rules replace nodes.
#pragma once

#include <deque>
#include <unordered_map>

#include "graph/builder.hpp"
#include "graph/infer.hpp"
#include "graph/rewrites/constant_reader.hpp"

namespace bp {

/// Shows each node in order to a rule, which looks back from it and may give its outputs another
/// source. Earlier nodes are never changed, so a match is right whoever else reads its inner
/// values. Equal nodes and equal small constants are merged on the way. At the end, nodes that
/// nothing reads are dropped, and their origins pass to the node that took over their work.
class Editor : public Builder {
 public:
  /// Returns whether it replaced the node. Whatever it added in vain is dropped.
  using Rule = std::function<bool(Editor&, const Node&)>;

  static void sweep(Graph& graph, const Rule& rule, const CustomRule& custom = {});

  /// Null if no node makes the value, or if its op is not `op`, when that is given.
  const Node* producer(ValueId value, std::string_view op = "") const;
  /// About how often nodes and graph outputs read the value: a hint of whether a match saves work.
  int32_t readers(ValueId value) const;
  /// Greater for a value that is made later; -1 if no node makes it.
  int32_t position(ValueId value) const;
  /// For the constants that are made so far, new ones included.
  ConstantReader constants() const;

  /// Makes later nodes read `with` for output 0 of the current node. The producer of `worker`, if
  /// there is one, takes over the origins of the nodes that this leaves unread. Always true.
  bool replace(ValueId with, ValueId worker = kAbsent);
  /// The same, for each output.
  bool replace(const ValueIds& with, ValueId worker = kAbsent);
  /// Makes later nodes read `with` for a value that stays valid for earlier ones.
  void redirect(ValueId value, ValueId with);
  /// If the producer of `value` is left unread, its origins go to the producer of `worker`.
  void hand_over(ValueId value, ValueId worker);
  /// Has `nodes` visited next, and the facts of all later nodes inferred again.
  void insert(std::vector<Node> nodes);

  ValueId constant(ConstantPtr data) override;
  /// The list of `extents`, read from the earliest values that have them; kAbsent if none does.
  ValueId shape(const Dims& extents);
  /// A view of the value; kAbsent where `shape` gives that. Adds nothing that has no effect.
  ValueId reshape(ValueId value, const Dims& extents);
  /// Merges with a Transpose that made the value, and is a view if no element moves.
  ValueId transpose(ValueId value, Shape perm);

 private:
  struct Entry {
    Node node;
    int32_t successor = -1;
  };
  struct State {
    ValueId alias = kAbsent;
    int32_t producer = -1;
    int32_t readers = 0;
    bool interned = false;
  };
  /// Where a symbolic extent can be read: an axis of a value, or one of its elements.
  struct Source {
    Dim extent;
    ValueId value;
    int64_t index;
    bool is_element;
  };

  Editor(Graph& graph, const CustomRule& custom);
  ValueIds place(Node node) override;
  State& state(ValueId value);
  ValueId resolve(ValueId value);
  ValueId intern(ValueId value);
  void visit(Node node, const Rule& rule);
  int32_t find_duplicate(const Node& node);
  void keep(Node node);
  void note_sources(ValueId value);
  const Source* find_source(const Dim& extent) const;
  void pass_on_origins(const std::vector<bool>& live);
  void finish();

  const CustomRule& custom_;
  std::vector<Node> pending_;  ///< The next is last.
  std::deque<Entry> entries_;
  std::vector<State> states_;
  std::vector<Source> sources_;
  std::unordered_map<std::string, int32_t> nodes_by_key_;
  std::unordered_map<std::string, ValueId> constants_by_key_;
  const Node* current_ = nullptr;
  ValueId first_new_value_ = 0;
  int32_t successor_ = -1;
  bool stale_ = false;
};

/// A Transpose's `perm`, with its default filled in; empty if the rank is unknown.
Shape permutation(const Builder& builder, const Node& transpose);

}  // namespace bp
