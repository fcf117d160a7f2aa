#include "graph/model.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.hpp"
#include "graph/rewrite.hpp"

namespace bp {
namespace {

/// Makes the values that `ports` name the outputs. A port of the file's own keeps its type.
void select_outputs(Model& model, std::vector<Port> ports) {
  std::unordered_map<std::string_view, ValueId> values;
  std::unordered_map<std::string_view, const Port*> declared;
  for (ValueId id = 0; id < std::ssize(model.graph.values); ++id) values[model.graph[id].name] = id;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    values[model.outputs[i].name] = model.graph.outputs[i];
    declared[model.outputs[i].name] = &model.outputs[i];
  }
  model.graph.outputs.clear();
  for (Port& port : ports) {
    const auto value = values.find(port.name);
    if (value == values.end()) fail(BP_INVALID, "the model has no value ", quote(port.name));
    model.graph.outputs.push_back(value->second);
    if (const auto found = declared.find(port.name); found != declared.end()) port = *found->second;
  }
  model.outputs = std::move(ports);
}

/// Removes the dead nodes, and then the inputs that nothing reads and that `may_go`.
template <class Test>
void drop_unread_inputs(Model& model, const Test& may_go) {
  remove_dead_nodes(model.graph);
  const Uses uses(model.graph);
  const std::vector<ValueId> values = std::exchange(model.graph.inputs, {});
  std::vector<Port> ports = std::exchange(model.inputs, {});
  for (size_t i = 0; i < values.size(); ++i) {
    const bool stays =
        !uses.readers[values[i]].empty() || uses.is_output[values[i]] || !may_go(ports[i]);
    if (stays) model.graph.inputs.push_back(values[i]);
    (stays ? model.inputs : model.unused_inputs).push_back(std::move(ports[i]));
  }
}

}  // namespace

Model with_fed_inputs(const Model& model, std::span<const size_t> fed) {
  Model result = model.import_fed(fed);
  if (!model.whole) return result;
  select_outputs(result, model.outputs);
  std::unordered_set<std::string_view> unused;
  for (const Port& port : model.unused_inputs) unused.insert(port.name);
  drop_unread_inputs(result, [&](const Port& port) { return unused.contains(port.name); });
  if (result.unused_inputs.size() != unused.size()) {
    fail(BP_UNSUPPORTED, "when these optional inputs are fed, the selected outputs need an input ",
         "that the selection dropped; select a value that reads it too");
  }
  return result;
}

Model with_outputs(std::shared_ptr<const Model> model, std::span<const std::string_view> names) {
  if (model->whole) model = model->whole;
  Model result = *model;
  result.whole = std::move(model);
  std::vector<Port> ports;
  for (const std::string_view name : names) ports.emplace_back().name = name;
  select_outputs(result, std::move(ports));
  drop_unread_inputs(result, [](const Port&) { return true; });
  return result;
}

}  // namespace bp
