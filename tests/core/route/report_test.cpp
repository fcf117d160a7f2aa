#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "core/route/scene.hpp"

using namespace scene;

namespace {

/// MatMul, Add, MatMul, Add, MatMul, then Sin and Cos.
Graph layers() {
  Graph graph;
  std::string value = graph.input("x", BP_F16, {"n", "n"});
  for (const char* op : {"MatMul", "Add", "MatMul", "Add", "MatMul"})
    value = graph.op(op, {value, value});
  graph.output(graph.op("Cos", {graph.op("Sin", {value})}));
  return graph;
}

class TargetFile {
 public:
  explicit TargetFile(const std::string& text) { std::ofstream(path, std::ios::binary) << text; }
  ~TargetFile() { std::filesystem::remove(path); }

  const std::string path =
      std::filesystem::temp_directory_path() / ("target-" + std::to_string(getpid()) + ".json");
};

Report plan_against(const std::string& text) {
  return Report(bp::Runtime().plan(load(layers()), {{"weigh", "off"}}, TargetFile(text).path));
}

}  // namespace

TEST_CASE("a node that the host widens leaves the device's own nodes in f16") {
  const Report report(with_sim({{"sim.ops", "MatMul"}}).plan(load(layers()), {{"device", "sim"}}));
  for (const Record& node : report.nodes) {
    if (node.at("op") == "MatMul") CHECK(node.at("dtype") + " " + node.at("how") == "f16 native");
  }
}

TEST_CASE("missing ops are ranked by the transfers that they would save") {
  const bp::Plan plan = with_sim({{"sim.ops", "MatMul"}}).plan(load(layers()), {{"device", "sim"}});
  const Report report(plan);
  REQUIRE(report.missing.size() == 3);
  CHECK(report.missing[0] == Record{{"op", "Add"}, {"nodes", "2"}, {"transfers", "4"}});
  CHECK(report.missing[1] == Record{{"op", "Sin"}, {"nodes", "1"}, {"transfers", "0"}});
  CHECK_THAT(plan.report(),
             ContainsSubstring("6 transfers. Implementing Add would remove 4 of them."));
  CHECK_THAT(plan.report(bp::Format::nodes), ContainsSubstring("sim does not implement Cos"));
  CHECK_THAT(plan.report(bp::Format::dot),
             ContainsSubstring("sim:0, native\", fillcolor=\"#9ecae1\"") &&
                 ContainsSubstring("label=\"copy\""));
}

TEST_CASE("names from a model stay text in every report") {
  Graph graph;
  graph.output(graph.op("Relu", {graph.input("x", BP_F32, {1})}, {}, "a\"]\x1b[2J\n\xff\\"));
  const bp::Plan plan = bp::Runtime().plan(load(graph));
  for (const bp::Format format : {bp::Format::nodes, bp::Format::dot, bp::Format::json}) {
    CHECK(plan.report(format).find_first_of("\x1b\xff") == std::string::npos);
  }
  CHECK(Report(plan).nodes[0].at("name") == "a\"]\x1b[2J\n\xef\xbf\xbd\\");
  CHECK_THAT(plan.report(bp::Format::dot), ContainsSubstring(R"(a\"]\\x1b)"));
}

TEST_CASE("R8: a target file plans for a device that is not here") {
  const bp::Runtime there = with_sim({{"sim.ops", "MatMul,Sin"}, {"sim.dtypes", "f32"}});
  const Report expected(there.plan(load(layers()), {{"device", "sim"}}));
  const std::string text = there.ops("sim", bp::Format::json);
  std::string windows = "\xFF\xFE";
  for (const char letter : text)
    windows += letter == '\n' ? std::string("\r\0\n\0", 4) : std::string{letter, '\0'};
  for (const std::string& saved : {text, "\xEF\xBB\xBF" + text, windows}) {
    const Report report = plan_against(saved);
    CHECK(report.nodes == expected.nodes);
    CHECK(report.transfers == expected.transfers);
  }
  CHECK_THAT(bp::Runtime().plan(load(layers()), {}, TargetFile(text).path).report(),
             ContainsSubstring("approximate"));
}

TEST_CASE("a version 1 target file keeps opening") {
  const Report report =
      plan_against(R"({"version": 1, "plugin": "acme", "device": "acme:0", "dtypes": ["f16"],
      "host_memory": false, "ops": [{"op": "Add", "dtypes": [["f16"]], "channels_last": false, "custom": false}]})");
  CHECK(report.nodes[1].at("device") == "acme:0");
  CHECK(report.nodes[0].at("how") == "rerouted");
}

TEST_CASE("a bad target file is refused with the cause") {
  CHECK_THROWS_WITH(plan_against("{"), ContainsSubstring("not JSON"));
  CHECK_THROWS_WITH(plan_against("[]"), ContainsSubstring("\"version\" is missing"));
  CHECK_THROWS_WITH(plan_against(R"({"version": 1.0})"), ContainsSubstring("a whole number"));
  CHECK_THROWS_WITH(plan_against(R"({"version": 2})"), ContainsSubstring("version 2"));
  CHECK_THROWS_WITH(plan_against(std::string(100000, '[')), ContainsSubstring("nested"));
  CHECK_THROWS_WITH(
      plan_against(
          R"({"version": 1, "plugin": "a", "ops": [{"op": "Add", "dtypes": [["float"]]}]})"),
      ContainsSubstring("\"float\" is not a dtype"));
  CHECK_THROWS_WITH(bp::Runtime().plan(load(layers()), {}, "no-such"),
                    ContainsSubstring("neither a plugin nor a target file"));
}

TEST_CASE("supports answers from the declarations") {
  const bp::Runtime runtime = with_sim({{"sim.ops", "Gather"}, {"sim.dtypes", "f32,i64"}});
  using enum bp::DType;
  CHECK(runtime.supports("sim", "Gather", {f32, i64}));
  CHECK_FALSE(runtime.supports("sim", "Gather", {f32, i32}));
  CHECK_FALSE(runtime.supports("sim", "Gather", {f16}));
  CHECK_FALSE(runtime.supports("sim", "Add", {f32}));
  CHECK_FALSE(runtime.supports("reference", "Sin", {i64}));
}
