#include <algorithm>

#include "core/route/scene.hpp"

using namespace scene;

namespace {

/// y = relu(x W + b) W, which is {16, 22} for x = {1, 2}: x W = {7, 10}, and adding b gives {1, 5}.
Graph two_layers() {
  Graph graph;
  const auto w = graph.floats({2, 2}, {1, 2, 3, 4}, "w");
  const auto first = graph.op("MatMul", {graph.input("x", BP_F32, {"n", 2}), w}, {}, "first");
  const auto biased = graph.op("Add", {first, graph.floats({2}, {-6, -5})}, {}, "bias");
  graph.output(graph.op("MatMul", {graph.op("Relu", {biased}, {}, "relu"), w}, {}, "second"));
  return graph;
}

void check_two_layers(const bp::Program& program) {
  CHECK(program.run({{"x", tensor({1, 2}, {1, 2})}})[0].to_vector<float>() == Floats{16, 22});
}

Graph chain(const Lines& ops, bp_dtype dtype = BP_F32) {
  Graph graph;
  std::string value = graph.input("x", dtype, {"n"});
  for (size_t i = 0; i < ops.size(); ++i)
    value = graph.op(ops[i], {value}, {}, "n" + std::to_string(i));
  graph.output(value);
  return graph;
}

}  // namespace

TEST_CASE("R1: one named device that cannot start is an error, and a list says why it moved on") {
  const bp::Runtime runtime;
  CHECK_THROWS_WITH(runtime.compile(load(two_layers()), "sim"), ContainsSubstring("sim"));
  const bp::Program program = runtime.compile(load(two_layers()), "sim,reference");
  check_two_layers(program);
  CHECK_THAT(program.plan().report(), ContainsSubstring("note: ") && ContainsSubstring("sim"));
}

TEST_CASE("R5: a device with one op runs the model, and each rerouted op is logged once") {
  Lines log;
  const bp::Runtime runtime =
      with_sim({{"sim.ops", "MatMul"}, {"log", "info"}},
               [&](bp_log_level, const char* message) { log.emplace_back(message); });
  for (int i = 0; i < 2; ++i) check_two_layers(runtime.compile(load(two_layers()), "sim"));
  const Report report(runtime.plan(load(two_layers()), {{"device", "sim"}}));
  CHECK(report.where("first") == "native sim:0");
  CHECK(report.where("bias") == "rerouted host");
  CHECK(report["bias"].at("reason").starts_with("sim does not implement Add"));
  CHECK(std::ranges::count_if(log, [](const std::string& line) {
          return line.starts_with("Relu(f32) is rerouted");
        }) == 1);
}

TEST_CASE("R6: adjacent rerouted ops share one round trip, and weights are not copied in a run") {
  const bp::Program program = with_sim({{"sim.ops", "MatMul"}}).compile(load(two_layers()), "sim");
  const Lines expected{"x host>sim:0", "first sim:0>host", "relu host>sim:0", "second sim:0>host"};
  CHECK(Report(program.plan()).transfers == expected);
  bp::Context context(program);
  context.run({{"x", tensor({1, 2}, {1, 2})}}, {BP_RUN_TRACE, {}, nullptr});
  Lines copied;
  for (Record& event : records(context.trace(), "traceEvents")) {
    if (event["cat"] == "transfer") copied.push_back(event["name"]);
  }
  CHECK(copied == Lines{"x", "first", "relu", "second"});
}

TEST_CASE("R6: a value is copied once for each destination, and a tied weight once") {
  Graph graph;
  const auto x = graph.input("x", BP_F32, {1, 256});
  const auto w = graph.floats({256, 256}, Floats(65536, 1));
  const auto viewed = graph.op("Reshape", {x, graph.ints({1, 1, 256})});
  graph.output(
      graph.op("Add", {graph.op("MatMul", {x, w}), graph.op("MatMul", {viewed, w})}, {}, "sum"));
  const bp::Runtime runtime = with_sim();
  const bp::Program program = runtime.compile(load(graph), "sim");
  CHECK(Report(program.plan()).transfers == Lines{"x host>sim:0", "sum sim:0>host"});
  CHECK(runtime.device("sim").memory().in_use < 2 * 65536 * sizeof(float));
  CHECK(program.run({{"x", tensor({1, 256}, Floats(256, 1))}})[0].to_vector<float>() ==
        Floats(256, 512));
}

TEST_CASE("R6: a caller can pin a node to a device") {
  const bp::Runtime runtime = with_sim({{"sim.devices", "2"}});
  const bp::Program program =
      runtime.compile(load(two_layers()), "sim:0", {{"pin.relu", "sim:1"}, {"strict", "on"}});
  const Report report(program.plan());
  CHECK(report.where("relu") == "native sim:1");
  CHECK(report["relu"].at("reason") == "pinned");
  CHECK(report.transfers[1] == "bias sim:0>sim:1");
  check_two_layers(program);
  CHECK_THROWS_WITH(runtime.compile(load(two_layers()), "sim", {{"pin.rleu", "sim:1"}}),
                    ContainsSubstring("nearest is 'relu'"));
  CHECK_THROWS_WITH(with_sim({{"sim.ops", "MatMul"}})
                        .compile(load(two_layers()), "reference", {{"pin.bias", "sim"}}),
                    ContainsSubstring("it is pinned, and sim does not implement Add"));
}

TEST_CASE("a cheap op between rerouted ops stays with them, unless weighing is off") {
  const bp::Runtime runtime = with_sim({{"sim.ops", "Abs"}});
  const bp::Model model = load(chain({"Sin", "Abs", "Cos"}));
  const Report weighed(runtime.plan(model, {{"device", "sim"}}));
  CHECK(weighed.where("n1") == "rerouted host");
  CHECK(weighed.transfers.empty());
  CHECK(Report(runtime.plan(model, {{"device", "sim"}, {"weigh", "off"}})).where("n1") ==
        "native sim:0");
  CHECK(Report(runtime.plan(load(chain({"Abs", "Cos"})), {{"device", "sim"}})).where("n0") ==
        "native sim:0");
}

TEST_CASE("R2: shape arithmetic never trips strict mode and causes no copy") {
  Graph graph;
  const auto x = graph.op("Abs", {graph.input("x", BP_F32, {"n", 4})}, {}, "abs");
  const auto rows = graph.op("Gather", {graph.op("Shape", {x}, {}, "shape"), graph.ints({0})});
  const auto half = graph.op("Sqrt", {graph.op("Cast", {rows}, {{"to", BP_F32}})}, {}, "root");
  const auto target = graph.op(
      "Concat", {graph.op("Cast", {half}, {{"to", BP_I64}}), graph.ints({-1})}, {{"axis", 0}});
  graph.output(graph.op("Identity", {graph.op("Reshape", {x, target})}, {}, "same"));
  graph.op("Cos", {x}, {}, "dead");
  const bp::Program program =
      with_sim({{"sim.ops", "Abs"}}).compile(load(graph), "sim", {{"strict", "on"}});
  const Report report(program.plan());
  CHECK(report.where("shape") == "shape");
  CHECK(report.where("root") == "shape");
  CHECK(report.where("same") == "skipped");
  CHECK(report.where("dead") == "skipped");
  CHECK(report.transfers == Lines{"x host>sim:0", "abs sim:0>host"});
  CHECK(program.run({{"x", tensor({4, 4}, Floats(16, -1))}})[0].shape() == bp::Shape{2, 8});
  CHECK(program.run({{"x", tensor({9, 4}, Floats(36, -1))}})[0].shape() == bp::Shape{3, 12});
}

TEST_CASE("R3: a refusal lists every node at once, with dtypes and reasons") {
  const bp::Runtime runtime = with_sim({{"sim.ops", "Cos"}, {"sim.dtypes", "f32"}});
  CHECK_THROWS_WITH(runtime.plan(load(chain({"Cos", "Erf"}, BP_F64)),
                                 {{"device", "sim,reference"}, {"strict", "on"}}),
                    "2 nodes cannot run on sim:0, and --strict forbids rerouting\n"
                    "  n0  Cos(f64)  sim:0 does not support f64\n"
                    "  n1  Erf(f64)  sim does not implement Erf");
  CHECK_THROWS_WITH(runtime.plan(load(chain({"acme::One", "Relu", "Two"}))),
                    ContainsSubstring("2 nodes cannot run") && ContainsSubstring("acme::One") &&
                        ContainsSubstring("Two"));
}

TEST_CASE("R4: f16 runs widened, with casts only at the region's edges") {
  // 2048 + 1 is not an f16, so the result is 1 only if the sum stays wide.
  Graph graph;
  const auto x = graph.input("x", BP_F16, {1});
  const auto one = graph.constant({BP_F16, {1}, std::string("\x00\x3C", 2)});
  const auto sum = graph.op("Unsqueeze", {graph.op("Add", {x, one}, {}, "add"), graph.ints({0})});
  graph.output(graph.op("Sub", {sum, x}, {}, "sub"));
  const bp::Program program =
      with_sim({{"sim.dtypes", "f32"}}).compile(load(graph), "sim", {{"strict", "on"}});
  const Report report(program.plan());
  CHECK(report.where("sub") == "widened sim:0");
  CHECK(report["add"].at("dtype") == "f32");
  CHECK(report.transfers.size() == 2);
  uint16_t large = 0x6800;
  const bp::Tensor result = program.run({{"x", bp::Tensor::wrap(&large, bp::DType::f16, {1})}})[0];
  CHECK(result.dtype() == bp::DType::f16);
  CHECK(*static_cast<uint16_t*>(result.data()) == 0x3C00);
}

TEST_CASE("R7: nothing is narrowed unasked") {
  const bp::Runtime runtime = with_sim({{"sim.dtypes", "f32,bf16,i32"}});
  CHECK(Report(runtime.plan(load(chain({"Abs"}, BP_F64)), {{"device", "sim"}})).where("n0") ==
        "rerouted host");
  CHECK(Report(runtime.plan(load(chain({"Abs"}, BP_I64)), {{"device", "sim"}})).where("n0") ==
        "rerouted host");
  CHECK(Report(runtime.plan(load(two_layers()), {{"device", "sim"}}))["first"].at("dtype") ==
        "f32");
  const bp::Program asked = runtime.compile(load(two_layers()), "sim", {{"precision", "bf16"}});
  for (const char* node : {"first", "bias", "relu", "second"})
    CHECK(Report(asked.plan())[node].at("dtype") == "bf16");
  check_two_layers(asked);
  CHECK_THAT(runtime.plan(load(two_layers()), {{"device", "sim"}, {"precision", "f16"}}).report(),
             ContainsSubstring("precision=f16 has no effect"));
}

TEST_CASE("an op that a device lacks runs there as simpler ops") {
  Graph graph;
  graph.output(graph.op(
      "Gemm",
      {graph.input("x", BP_F32, {1, 2}), graph.floats({2, 1}, {3, 4}), graph.floats({1}, {5})}, {},
      "gemm"));
  for (const char* ops : {"MatMul,Add", "MatMul"}) {
    const bp::Program program = with_sim({{"sim.ops", ops}}).compile(load(graph), "sim");
    CHECK(Report(program.plan()).where("gemm") == "decomposed sim:0");
    CHECK(program.run({{"x", tensor({1, 2}, {1, 2})}})[0].to_vector<float>() == Floats{16});
  }
}

TEST_CASE("what a device refuses moves down the list, and the report says so") {
  for (const char* fault : {"refuse:MatMul", "refuse_shape:MatMul"}) {
    const bp::Runtime runtime = with_sim({{"sim.fault", fault}});
    const bp::Program program = runtime.compile(load(two_layers()), "sim");
    for (int i = 0; i < 2; ++i) check_two_layers(program);
    const Report report(program.plan());
    CHECK(report.where("second") == "rerouted host");
    CHECK_THAT(report["second"].at("reason"), ContainsSubstring("sim:0 could not"));
    CHECK_THROWS_WITH(runtime.compile(load(two_layers()), "sim", {{"strict", "on"}})
                          .run({{"x", tensor({1, 2}, {1, 2})}}),
                      ContainsSubstring("--strict forbids"));
  }
}

TEST_CASE("a failure of run fails that run, and is never rerouted") {
  const bp::Program program =
      with_sim({{"sim.fault", "fail:Relu"}}).compile(load(two_layers()), "sim");
  CHECK_THROWS_WITH(program.run({{"x", tensor({1, 2}, {1, 2})}}), ContainsSubstring("Relu"));
  CHECK(Report(program.plan()).where("relu") == "native sim:0");
}

TEST_CASE("an output that is shaped by data, and does not fit, moves its node on") {
  Graph graph;
  graph.output(graph.op("NonZero", {graph.input("x", BP_F32, {4096})}, {}, "places"));
  const bp::Program program = with_sim({{"sim.memory", "30000"}}).compile(load(graph), "sim");
  CHECK(program.run({{"x", tensor({4096}, Floats(4096, 1))}})[0].to_vector<int64_t>()[4095] ==
        4095);
  CHECK(Report(program.plan()).where("places") == "rerouted host");
  CHECK(program.run({{"x", tensor({4096}, Floats(4096, 0))}})[0].size() == 0);
  CHECK(Report(program.plan()).where("places") == "native sim:0");
}

TEST_CASE("weights that do not fit move on, and the rest stay") {
  Graph graph;
  const auto small = graph.op(
      "MatMul", {graph.input("x", BP_F32, {"n", 1}), graph.floats({1, 256}, Floats(256, 1))}, {},
      "small");
  graph.output(
      graph.op("MatMul", {small, graph.floats({256, 256}, Floats(65536, 1))}, {}, "large"));
  const bp::Program program = with_sim({{"sim.memory", "100000"}}).compile(load(graph), "sim");
  const auto check_rows = [&](int64_t rows) {
    CHECK(program.run({{"x", tensor({rows, 1}, Floats(rows, 1))}})[0].to_vector<float>() ==
          Floats(rows * 256, 256));
  };
  check_rows(1);
  CHECK(Report(program.plan()).where("small") == "native sim:0");
  CHECK_THAT(Report(program.plan())["large"].at("reason"), ContainsSubstring("do not fit"));
  // A run whose own values do not fit moves too, but only that run.
  check_rows(200);
  CHECK(Report(program.plan()).where("small") == "rerouted host");
  check_rows(1);
  CHECK(Report(program.plan()).where("small") == "native sim:0");
}
