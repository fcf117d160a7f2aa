#include "onnx/lower/draft.hpp"

#include "graph/infer.hpp"
#include "graph/op_table.hpp"

namespace bp::onnx {

std::string NodeNames::claim(const std::string& wanted) {
  const auto [found, is_new] = repeats_.try_emplace(wanted, 0);
  if (is_new) return wanted;
  for (size_t& repeats = found->second;;) {
    std::string name = concat(wanted, "_", ++repeats);
    if (repeats_.try_emplace(name, 0).second) return name;
  }
}

Draft::Draft(Draft& outer, ValueIds& captures) : outer_(&outer), captures_(&captures) {
  for (const ValueId captured : captures) {
    locals_[captured] = graph.add_value(outer.graph[captured].name);
  }
}

ValueId Draft::reach(Draft& owner, ValueId value) {
  return &owner == this || value == kAbsent ? value : local_for(outer_->reach(owner, value));
}

ValueId Draft::local_for(ValueId outer_value) {
  const auto [found, is_new] = locals_.try_emplace(outer_value);
  if (!is_new) return found->second;
  const Value& original = outer_->graph[outer_value];
  found->second = graph.add_value(original.name);
  if (original.data) {
    graph[found->second] = original;
  } else {
    captures_->push_back(outer_value);
  }
  return found->second;
}

Graph Draft::finish_body() {
  for (const ValueId captured : *captures_) {
    const auto found = locals_.find(captured);
    graph.inputs.push_back(found != locals_.end() ? found->second
                                                  : graph.add_value(outer_->graph[captured].name));
  }
  return std::move(graph);
}

const Facts& Draft::facts(ValueId value) {
  if (!graph[value].data) infer_pending();
  return graph[value].facts;
}

void Draft::infer_pending() {
  for (; outer_ != nullptr && captures_inferred_ < captures_->size(); ++captures_inferred_) {
    const ValueId captured = (*captures_)[captures_inferred_];
    graph[locals_.at(captured)].facts = outer_->facts(captured);
  }
  for (; nodes_inferred_ < graph.nodes.size(); ++nodes_inferred_) {
    try {
      infer_outputs(graph, graph.nodes[nodes_inferred_]);
    } catch (const Error& error) {
      // The planner knows the plugins' own ops, and reports whatever is still wrong then.
      if (error.status() == BP_OUT_OF_MEMORY) throw;
    }
  }
}

void Lowerer::declare(Node& node) {
  if (node.name.empty()) node.name = names_.claim(concat(stem_, "/", node.op));
  node.origins = {origin_};
  quota_.add_text(node.name);
  const OpDef* def = find_op(node.op);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const bool may_be_absent = def == nullptr || def->outputs.empty() || def->output(i).optional;
    if (node.outputs[i] == kAbsent && may_be_absent) continue;
    std::string name = i == 0 ? node.name : concat(node.name, ":", i);
    quota_.add_text(name);
    node.outputs[i] = graph().add_value(std::move(name));
  }
}

ValueIds Lowerer::place(Node node) {
  ValueIds outputs = node.outputs;
  while (!node.outputs.empty() && node.outputs.back() == kAbsent) node.outputs.pop_back();
  if (node.bodies.empty() && (node.op == "If" || node.op == "Loop")) {
    fail(BP_INVALID, "it has no body");
  }
  // The planner lists the unknown ops together.
  if (find_op(node.op) != nullptr) complete(node);
  graph().nodes.push_back(std::move(node));
  return outputs;
}

ValueId Lowerer::constant(ConstantPtr data) {
  quota_.add_text(stem_);
  return graph().add_constant(concat(stem_, "/constant_", graph().values.size()), std::move(data));
}

int Lowerer::fixed_rank(ValueId value, std::string_view what) const {
  const int known = rank(value);
  if (known < 0) fail(BP_UNSUPPORTED, "the rank of its ", what, " is not known in advance");
  return known;
}

int64_t Lowerer::fixed_extent(ValueId value, int axis, std::string_view what) const {
  if (fixed_rank(value, what) <= axis) fail(BP_INVALID, "its ", what, " has too few dimensions");
  const int64_t known = (*facts(value).shape)[axis].value();
  if (known < 0) fail(BP_UNSUPPORTED, "dimension ", axis, " of its ", what, " is not fixed");
  return known;
}

void require_inputs(const Node& node, std::initializer_list<size_t> positions) {
  for (const size_t position : positions) {
    if (node.input(position) == kAbsent) fail(BP_INVALID, "its input ", position, " is missing");
  }
}

}  // namespace bp::onnx
