#include "core/route/scene.hpp"

#include <nlohmann/json.hpp>

namespace scene {

bp::Model load(const Graph& graph) {
  const std::string bytes = graph.model();
  return bp::Model::parse(bytes.data(), bytes.size());
}

bp::Runtime with_sim(bp::Options options, bp::Runtime::Log log) {
  options.insert(options.begin(), {"sim.devices", "1"});
  return bp::Runtime(options, std::move(log));
}

bp::Tensor tensor(const bp::Shape& shape, const Floats& elements) {
  return bp::Tensor::from(elements, shape);
}

std::vector<Record> records(const std::string& json, const std::string& list) {
  std::vector<Record> found;
  const auto document = nlohmann::json::parse(json);
  for (const auto& item : document.at(list)) {
    Record& record = found.emplace_back();
    for (const auto& [key, value] : item.items())
      record[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return found;
}

Report::Report(const bp::Plan& plan) {
  const std::string json = plan.report(bp::Format::json);
  nodes = records(json, "nodes");
  missing = records(json, "missing");
  const auto space = [](const std::string& device) {
    return device.starts_with("sim") ? device : "host";
  };
  for (Record& copy : records(json, "transfers")) {
    transfers.push_back(copy["value"] + " " + space(copy["from"]) + ">" + space(copy["to"]));
  }
}

const Record& Report::operator[](const std::string& node) const {
  for (const Record& record : nodes) {
    if (record.at("name") == node) return record;
  }
  throw std::out_of_range("no node " + node);
}

std::string Report::where(const std::string& node) const {
  const Record& record = (*this)[node];
  const std::string& device = record.at("device");
  const bool host = device == "cpu:0" || device == "reference:0";
  return record.at("how") + (device.empty() ? "" : " " + (host ? "host" : device));
}

}  // namespace scene
