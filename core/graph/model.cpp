#include "graph/model.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"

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

}  // namespace

Model with_fed_inputs(const Model& model, std::span<const size_t> fed) {
  Model result = model.import_fed(fed);
  if (!std::ranges::equal(result.outputs, model.outputs, {}, &Port::name, &Port::name)) {
    select_outputs(result, model.outputs);
  }
  return result;
}

Model with_outputs(Model model, std::span<const std::string_view> names) {
  std::vector<Port> ports;
  for (const std::string_view name : names) ports.emplace_back().name = name;
  select_outputs(model, std::move(ports));
  return model;
}

}  // namespace bp
