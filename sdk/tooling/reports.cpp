#include "tooling/reports.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tooling/elements.hpp"

namespace backplane {

using nlohmann::json;

namespace {

std::vector<DeclaredOp> read_rows(const json& rows) {
  std::vector<DeclaredOp> ops;
  for (const json& row : rows) {
    DeclaredOp& op = ops.emplace_back(DeclaredOp{row.at("op"), {}, row.value("custom", false)});
    for (const json& names : row.at("dtypes")) {
      std::vector<DType>& dtypes = op.dtypes.emplace_back();
      for (const json& name : names) {
        if (const auto dtype = dtype_named(name.get<std::string>())) dtypes.push_back(*dtype);
      }
    }
  }
  return ops;
}

}  // namespace

std::vector<PlannedNode> planned_nodes(const Plan& plan) {
  const json report = json::parse(plan.report(Format::json));
  std::vector<PlannedNode> nodes;
  for (const json& node : report.at("nodes")) {
    nodes.push_back({node.at("name"), node.at("op"), node.at("device"), node.at("how"),
                     node.at("reason"), node.at("fused_into"), node.at("outputs")});
  }
  return nodes;
}

Declarations read_declarations(const std::string& target_file) {
  const json target = json::parse(target_file);
  return {target.at("device"), target.at("host_memory"), read_rows(target.at("ops")),
          read_rows(target.value("quantized", json::array()))};
}

std::string plugin_in_file(const Runtime& runtime, const std::string& file) {
  const json report = json::parse(runtime.report(Format::json));
  for (const json& plugin : report.at("plugins")) {
    std::error_code missing;
    const std::string path = plugin.at("path");
    if (std::filesystem::equivalent(path, file, missing)) return plugin.at("name");
  }
  throw std::runtime_error("no plugin was loaded from " + file);
}

}  // namespace backplane
