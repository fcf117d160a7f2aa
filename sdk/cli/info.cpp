// `backplane info`
#include <backplane/graph.hpp>

#include "commands.hpp"
#include "output.hpp"
#include "settings.hpp"

namespace backplane::cli {
namespace {

/// "f32[batch, 3, ?]"
std::string type_of(const Port& port) {
  std::vector<std::string> dims;
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    const std::string& name = port.dim_names[axis];
    dims.push_back(port.shape[axis] >= 0 ? concat(port.shape[axis])
                                         : printable(name.empty() ? "?" : name));
  }
  return to_string(port.dtype) + (port.has_shape ? concat("[", join(dims), "]") : "");
}

Json ports_json(const std::vector<Port>& ports) {
  std::vector<Json> items;
  for (const Port& port : ports) {
    items.push_back(Json::object({{"name", port.name},
                                  {"dtype", to_string(port.dtype)},
                                  {"shape", port.has_shape ? Json(port.shape) : Json()},
                                  {"dim_names", port.dim_names}}));
  }
  return Json::lines(items);
}

std::string as_json(const Model& model, const ModelInfo& about) {
  std::vector<Json> properties;
  for (const auto& [key, value] : about.properties)
    properties.push_back(Json::object({{"key", key}, {"value", value}}));
  return Json::document({{"producer", about.producer},
                         {"producer_version", about.producer_version},
                         {"version", about.version},
                         {"domain", about.domain},
                         {"description", about.description},
                         {"graph_name", about.graph_name},
                         {"graph_description", about.graph_description},
                         {"properties", Json::lines(properties)},
                         {"inputs", ports_json(model.inputs())},
                         {"optional_inputs", ports_json(model.optional_inputs())},
                         {"outputs", ports_json(model.outputs())}});
}

std::string as_tables(const Model& model, const ModelInfo& about) {
  Rows facts;
  const auto add = [&](const std::string& label, const std::string& value) {
    if (!value.empty()) facts.push_back({printable(label), printable(value)});
  };
  add("producer", about.producer);
  add("producer version", about.producer_version);
  add("version", concat(about.version));
  add("domain", about.domain);
  add("description", about.description);
  add("graph", about.graph_name);
  add("graph description", about.graph_description);
  for (const auto& [key, value] : about.properties) add("metadata " + key, value);
  Rows ports = {{"ROLE", "NAME", "TYPE"}};
  const auto list = [&](const char* role, const std::vector<Port>& all) {
    for (const Port& port : all) ports.push_back({role, printable(port.name), type_of(port)});
  };
  list("input", model.inputs());
  list("optional input", model.optional_inputs());
  list("output", model.outputs());
  return table(facts) + "\n" + table(ports);
}

}  // namespace

Status info(const Arguments& arguments) {
  const Model model = Model::load(arguments.subject, Settings(arguments).model);
  const ModelInfo about = backplane::info(model);
  print(arguments.json ? as_json(model, about) : as_tables(model, about));
  return kSuccess;
}

}  // namespace backplane::cli
