#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "core/route/scene.hpp"

using namespace scene;

namespace {

/// y = -(x + z)
bp::Model negated_sum() {
  Graph graph;
  const auto sum =
      graph.op("Add", {graph.input("x", BP_F32, {"n", 2}), graph.input("z", BP_F32, {"n", 2})});
  graph.output(graph.op("Neg", {sum}, {}, "y"));
  return load(graph);
}

bp::Inputs ones_and_twos() {
  return {{"z", tensor({1, 2}, {2, 2})}, {"x", tensor({1, 2}, {1, 1})}};
}

/// With equal keys, attention is the mean of the values so far.
bp::Model running_mean() {
  Graph graph;
  const auto value = graph.input("value", BP_F32, {1, 2, 1, 1});
  const auto key = graph.op("Sub", {value, value});
  const Lines inputs{value,
                     key,
                     value,
                     "",
                     graph.input("past_key", BP_F32, {1, 2, "past", 1}),
                     graph.input("past_value", BP_F32, {1, 2, "past", 1})};
  for (const std::string& output : graph.node("Attention", inputs, {"mean", "key", "values"}))
    graph.output(output);
  return load(graph);
}

}  // namespace

TEST_CASE("a wrong input is refused with its name and the cause") {
  const bp::Program program = bp::Runtime().compile(negated_sum());
  const bp::Tensor good = tensor({1, 2}, {1, 1});
  CHECK_THROWS_WITH(program.run({{"x", good}}), "missing input: 'z' (f32[n, 2])");
  CHECK_THROWS_WITH(program.run({{"X", good}}), "the model has no input 'X'. It has 'x', 'z'");
  CHECK_THROWS_WITH(program.run({{"x", good}, {"x", good}}), "input 'x' is given twice");
  CHECK_THROWS_WITH(program.run({{"x", good}, {"z", tensor({2}, {1, 1})}}),
                    "input 'z' has the wrong shape: it is f32[2], and the model takes f32[n, 2]");
  CHECK_THROWS_WITH(program.run({{"x", good}, {"z", bp::Tensor::from<double>({1, 1}, {1, 2})}}),
                    ContainsSubstring("wrong dtype: it is f64"));
  CHECK_THROWS_WITH(
      program.run({{"x", tensor({3, 2}, Floats(6))}, {"z", tensor({2, 2}, Floats(4))}}),
      ContainsSubstring("the dimension 'n' is 2 in input 'z', but 3 in 'x': "));
  CHECK(program.run(ones_and_twos())[0].to_vector<float>() == Floats{-3, -3});
}

TEST_CASE("dimensions that share a name may differ where the ops allow it") {
  Graph graph;
  const std::string x = graph.input("x", BP_F32, {"n"});
  const std::string z = graph.input("z", BP_F32, {"n"});
  graph.output(graph.node("Shape", {z}, {"length"})[0]);
  graph.output(graph.node("Expand", {x, "length"}, {"spread"})[0]);
  const bp::Program program =
      with_sim({{"sim.fault", "refuse:Expand"}}).compile(load(graph), "sim");
  for (const int64_t length : {3, 1, 2}) {
    const auto outputs =
        program.run({{"x", tensor({1}, {7})}, {"z", tensor({length}, Floats(length))}});
    CHECK(outputs[0].to_vector<int64_t>() == std::vector{length});
    CHECK(outputs[1].to_vector<float>() == Floats(length, 7));
    CHECK((program.plan().report().find("'x' is 1, and others") != std::string::npos) ==
          (length != 1));
  }
}

TEST_CASE("a buffer from outside the runtime's view is refused") {
  const bp::Runtime other = with_sim();
  bp::Inputs inputs = ones_and_twos();
  inputs[0].second = inputs[0].second.to(other.device("sim"));
  CHECK_THROWS_WITH(with_sim().compile(negated_sum(), "sim").run(inputs),
                    ContainsSubstring("another runtime"));
}

TEST_CASE("outputs share memory with nothing, and inputs are never written") {
  Graph graph;
  const auto x = graph.input("x", BP_F32, {2});
  const auto negated = graph.op("Neg", {x});
  for (const std::string& output : {graph.op("Identity", {x}), negated,
                                    graph.op("Flatten", {negated}), graph.floats({2}, {7, 8})}) {
    graph.output(output);
  }
  const bp::Program program = bp::Runtime().compile(load(graph));
  const bp::Tensor input = tensor({2}, {1, 2});
  const std::vector<Floats> expected{{1, 2}, {-1, -2}, {-1, -2}, {7, 8}};
  for (int run = 0; run < 2; ++run) {
    const std::vector<bp::Tensor> outputs = program.run({{"x", input}});
    for (size_t i = 0; i < outputs.size(); ++i) {
      CHECK(outputs[i].to_vector<float>() == expected[i]);
      outputs[i].data<float>()[0] = 99;
    }
  }
}

TEST_CASE("a run fills the caller's tensors, on any device, even one that is an input") {
  const bp::Runtime runtime = with_sim({{"sim.devices", "2"}});
  const bp::Program program = runtime.compile(negated_sum(), GENERATE("auto", "sim:0"));
  for (const bp::Device& device :
       {bp::Device(), runtime.device("sim:0"), runtime.device("sim:1")}) {
    const bp::Tensor given = tensor({1, 2}, {5, 5}).to(device);
    program.run(ones_and_twos(), {0, {given}, nullptr});
    CHECK(given.to_vector<float>() == Floats{-3, -3});
    program.run({{"x", given}, {"z", given}}, {0, {given}, nullptr});
    CHECK(given.to_vector<float>() == Floats{6, 6});
  }
  CHECK_THROWS_WITH(program.run(ones_and_twos(), {0, {tensor({2}, {0, 0})}, nullptr}),
                    "output 'y' is f32[1, 2], but the tensor given for it is f32[2]");
}

TEST_CASE("a run can return before the device is done, and its tensors live until then") {
  const bp::Runtime runtime = with_sim();
  const bp::Program program = runtime.compile(negated_sum(), "sim");
  const bp::RunOptions early{BP_RUN_ASYNC | BP_RUN_KEEP_ON_DEVICE, {}, nullptr};
  const bp::Tensor first = program.run(ones_and_twos(), early)[0];
  CHECK(first.device() == "sim:0");
  bp::Context context(program);
  const bp::Tensor second =
      context.run({{"x", first}, {"z", first}}, {BP_RUN_ASYNC, {}, nullptr})[0];
  CHECK(second.data<float>()[1] == 6);
}

TEST_CASE("a cancelled run stops, and the next one works") {
  const bp::Program program = bp::Runtime().compile(negated_sum());
  const int32_t cancel = 1;
  CHECK_THROWS_WITH(program.run(ones_and_twos(), {0, {}, &cancel}), "the run was cancelled");
  CHECK(program.run(ones_and_twos())[0].to_vector<float>() == Floats{-3, -3});
}

TEST_CASE("a token and a deadline each stop a run, until they are lifted") {
  const bp::Program program = bp::Runtime().compile(negated_sum());
  const bp::Cancel cancel;
  bp::RunOptions options;
  options.cancel = cancel.get();
  options.deadline = std::chrono::steady_clock::now();
  CHECK_THROWS_WITH(program.run(ones_and_twos(), options), ContainsSubstring("past its deadline"));
  options.deadline = std::chrono::steady_clock::time_point::max();
  cancel.set();
  CHECK_THROWS_WITH(program.run(ones_and_twos(), options), "the run was cancelled");
  cancel.clear();
  CHECK(program.run(ones_and_twos(), options)[0].to_vector<float>() == Floats{-3, -3});
  options.priority = static_cast<bp::Priority>(2);
  CHECK_THROWS_WITH(program.run(ones_and_twos(), options), ContainsSubstring("must be -1, 0 or 1"));
}

TEST_CASE("a selection takes its own inputs in order, or those of the whole model") {
  const bp::Program program = bp::Runtime().compile(negated_sum().select({"z"}));
  const bp::Inputs given = ones_and_twos();
  const std::vector<const bp_tensor*> x_and_z{given[1].second.get(), given[0].second.get()};
  const size_t count = GENERATE(1, 2);
  bp_tensor* output = nullptr;
  const bp_run run{sizeof run, count,   nullptr, &x_and_z[2 - count],   1, &output,
                   0,          nullptr, 0,       bp_deadline_after(1e6)};
  REQUIRE(bp_program_run(program.get(), &run) == BP_OK);
  CHECK(bp::Tensor(output).to_vector<float>() == Floats{2, 2});
}

TEST_CASE("a context carries a KV cache from run to run") {
  const bp::Runtime runtime = with_sim();
  bp::Context context(runtime.compile(running_mean(), GENERATE("auto", "reference", "sim")));
  context.carry("key", "past_key");
  context.carry("values", "past_value");
  CHECK_THROWS_WITH(context.run({{"value", tensor({1, 2, 1, 1}, {0, 0})}}),
                    ContainsSubstring("missing inputs: 'past_key'"));
  // The second sequence starts afresh, and the first is long enough to outgrow its spare room.
  for (const int length : {200, 3}) {
    for (int step = 0; step < length; ++step) {
      const auto number = static_cast<float>(step);
      bp::Inputs inputs{{"value", tensor({1, 2, 1, 1}, {number, -2 * number})}};
      for (const char* past : {"past_key", "past_value"}) {
        if (step == 0) inputs.emplace_back(past, tensor({1, 2, 0, 1}, {}));
      }
      const std::vector<bp::Tensor> outputs = context.run(inputs);
      const Floats mean = outputs[0].to_vector<float>();
      REQUIRE(std::abs(mean[0] - (number / 2)) + std::abs(mean[1] + number) < 1e-3);
      REQUIRE_FALSE(outputs[1]);
    }
  }
}

TEST_CASE("shapes may depend on data, on any device") {
  Graph graph;
  const auto found = graph.op("NonZero", {graph.input("x", BP_F32, {4})});
  const auto count = graph.op("Shape", {found}, {{"start", 1}});
  graph.output(graph.op("Expand", {graph.op("ReduceSum", {found}, {{"keepdims", 0}}), count}));
  const bp::Program program = with_sim().compile(load(graph), GENERATE("auto", "sim"));
  using Ints = std::vector<int64_t>;
  CHECK(program.run({{"x", tensor({4}, {0, 1, 0, 1})}})[0].to_vector<int64_t>() == Ints{4, 4});
  CHECK(program.run({{"x", tensor({4}, {1, 1, 1, 0})}})[0].to_vector<int64_t>() == Ints{3, 3, 3});
  CHECK(program.run({{"x", tensor({4}, {0, 0, 0, 0})}})[0].to_vector<int64_t>().empty());
}

TEST_CASE("a constant can be viewed in a shape that only a run knows") {
  Graph graph;
  const auto viewed =
      graph.op("Reshape", {graph.floats({100}, Floats(100, 2)), graph.input("shape", BP_I64, {2})});
  graph.output(viewed);
  graph.output(graph.op("ReduceSum", {viewed, graph.ints({1})}));
  const bp::Program program = with_sim().compile(load(graph), GENERATE("auto", "sim"));
  const auto outputs = program.run({{"shape", bp::Tensor::from<int64_t>({2, 50}, {2})}});
  CHECK(outputs[0].shape() == bp::Shape{2, 50});
  CHECK(outputs[1].to_vector<float>() == Floats{100, 100});
}

TEST_CASE("a loop stops on its condition, and stacks what each iteration gives") {
  Graph body("body");
  body.input("i", BP_I64, {});
  body.input("go", BP_BOOL, {});
  const auto doubled = body.op("Add", {body.input("v", BP_F32, {1}), "v"});
  body.output(body.op("Less", {doubled, "limit"}));
  body.output(doubled);
  body.output(body.op("Neg", {doubled}));
  Graph graph;
  graph.input("limit", BP_F32, {});
  const Lines inputs{"", graph.constant({BP_BOOL, {}, "\x01"}), graph.floats({1}, {1})};
  for (const std::string& output : graph.node("Loop", inputs, {"last", "each"}, {{"body", body}}))
    graph.output(output);
  const auto outputs =
      with_sim().compile(load(graph), GENERATE("auto", "sim")).run({{"limit", tensor({}, {7})}});
  CHECK(outputs[0].to_vector<float>() == Floats{8});
  CHECK(outputs[1].shape() == bp::Shape{3, 1});
  CHECK(outputs[1].to_vector<float>() == Floats{-2, -4, -8});
}

TEST_CASE("the option guard catches a kernel that writes past its output") {
  const bp::Runtime runtime = with_sim({{"sim.fault", "overrun:Neg"}});
  CHECK_THROWS_WITH(runtime.compile(negated_sum(), "sim", {{"guard", "on"}}).run(ones_and_twos()),
                    ContainsSubstring("wrote outside its memory in 'y'"));
}

TEST_CASE("trimming frees what idle contexts hold") {
  const bp::Runtime runtime = with_sim();
  const bp::Program program = runtime.compile(negated_sum(), "sim");
  program.run(ones_and_twos());
  CHECK(runtime.device("sim").memory().in_use > 0);
  runtime.trim();
  CHECK(runtime.device("sim").memory().in_use == 0);
  CHECK(program.run(ones_and_twos())[0].to_vector<float>() == Floats{-3, -3});
}
