#include "tooling/reports.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tooling/elements.hpp"

namespace backplane {
namespace {

using nlohmann::json;

/// Empty if the field is missing or null.
std::string text(const json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace

std::vector<PlannedNode> planned_nodes(const Plan& plan) {
  const json report = json::parse(plan.report(Format::json));
  std::vector<PlannedNode> nodes;
  for (const json& node : report.at("nodes")) {
    nodes.push_back({text(node, "name"), text(node, "op"), text(node, "device"), text(node, "how"),
                     text(node, "reason"), text(node, "fused_into"), node.at("outputs")});
  }
  return nodes;
}

Declarations read_declarations(const std::string& target_file) {
  const json target = json::parse(target_file);
  Declarations declared{text(target, "device"), target.at("host_memory"), {}};
  for (const json& row : target.at("ops")) {
    DeclaredOp& op = declared.ops.emplace_back(DeclaredOp{text(row, "op"), {}, row.at("custom")});
    for (const json& names : row.at("dtypes")) {
      std::vector<DType>& dtypes = op.dtypes.emplace_back();
      for (const json& name : names) {
        if (const auto dtype = dtype_named(name.get<std::string>())) dtypes.push_back(*dtype);
      }
    }
  }
  return declared;
}

std::vector<PluginState> plugin_states(const Runtime& runtime) {
  const json report = json::parse(runtime.report(Format::json));
  std::vector<PluginState> states;
  for (const json& plugin : report.at("plugins")) {
    states.push_back({text(plugin, "name"), text(plugin, "path"), text(plugin, "state"),
                      text(plugin, "reason")});
  }
  return states;
}

std::string plugin_in_file(const Runtime& runtime, const std::string& file) {
  for (const PluginState& plugin : plugin_states(runtime)) {
    std::error_code missing;
    if (std::filesystem::equivalent(plugin.path, file, missing)) return plugin.name;
  }
  throw std::runtime_error("no plugin was loaded from " + file);
}

}  // namespace backplane
