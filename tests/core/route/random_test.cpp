// Random graphs on devices with random declarations. `sim` fails a run that hands it an op, dtype
// or buffer that it did not declare or own, and does its work only when the host waits for it.
#include <array>
#include <cmath>
#include <cstdlib>
#include <random>

#include "core/route/scene.hpp"

using namespace scene;

namespace {

constexpr int kWidth = 4;
const Lines kOps{"Add",       "Sub",       "Mul",    "Max",   "Relu",     "Neg",
                 "Abs",       "Tanh",      "MatMul", "Gemm",  "Softmax",  "Transpose",
                 "Concat",    "Split",     "Gather", "Where", "Less",     "Cast",
                 "ReduceSum", "ReduceMax", "Exp",    "Div",   "Compress", "Slice"};

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  size_t below(size_t count) { return engine_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  std::string pick(const Lines& items) { return items[below(items.size())]; }
  Floats floats(size_t count) {
    Floats values(count);
    for (float& value : values) value = (static_cast<float>(below(17)) - 8) / 16;
    return values;
  }
  /// Each item is in with the chance `in` of 4, and at least one is.
  std::string subset(const Lines& items, size_t in) {
    std::string list = pick(items);
    for (const std::string& item : items) list += below(4) < in ? "," + item : "";
    return list;
  }

 private:
  std::mt19937 engine_;
};

/// Every value in the pool is f32 [rows, kWidth].
class RandomGraph {
 public:
  explicit RandomGraph(Dice& dice) : dice_(dice) {
    for (const char* name : {"a", "b"})
      pool_.push_back(graph.input(name, BP_F32, {"rows", kWidth}));
    for (size_t count = 1 + dice.below(12); count > 0; --count) pool_.push_back(grow());
    graph.output(pool_.back());
    for (size_t i = 0; i + 1 < pool_.size(); ++i) {
      if (dice.one_in(6)) graph.output(pool_[i]);
    }
  }

  Graph graph;
  bool uses_halves = false;

 private:
  std::string any() { return dice_.pick(pool_); }
  std::string weight(const bp::Shape& shape) {
    return graph.floats(shape, dice_.floats(shape.size() == 1 ? kWidth : kWidth * kWidth));
  }
  std::string cast(const std::string& x, int to) { return graph.op("Cast", {x}, {{"to", to}}); }

  std::string in_dtype(const std::string& x, int dtype) {
    uses_halves = uses_halves || dtype == BP_F16;
    const std::string changed = cast(x, dtype);
    const std::string sum = graph.op("Add", {graph.op("Neg", {changed}), cast(any(), dtype)});
    return cast(graph.op("Abs", {sum}), BP_F32);
  }

  std::string reshaped(const std::string& x) {
    const std::string flat = graph.op("Neg", {graph.op("Reshape", {x, graph.ints({-1})})});
    return graph.op("Reshape", {flat, graph.op("Shape", {any()})});
  }

  std::string split_and_join(const std::string& x) {
    const std::string name = "half" + std::to_string(pool_.size());
    const Lines halves =
        graph.node("Split", {x}, {name + "a", name + "b"}, {{"axis", 1}, {"num_outputs", 2}});
    return graph.op("Concat", {halves[1], graph.op("Relu", {halves[0]})}, {{"axis", 1}});
  }

  /// Adds the sum of some columns, taken by an op whose shape only the kernel knows.
  std::string data_shaped(const std::string& x) {
    const std::string keep = graph.op(
        "Less",
        {graph.op("ReduceMax", {graph.op("Abs", {"a"}), graph.ints({0})}, {{"keepdims", 0}}),
         graph.floats({}, {0.4F})});
    const std::string some = graph.op("Compress", {x, keep}, {{"axis", 1}});
    return graph.op("Add", {any(), graph.op("ReduceSum", {some, graph.ints({1})})});
  }

  std::string control(const std::string& x, bool loop) {
    Graph first("first" + std::to_string(pool_.size()));
    Graph second("second" + std::to_string(pool_.size()));
    if (loop) {
      const std::string prefix = "loop" + std::to_string(pool_.size());
      first.input(prefix + "i", BP_I64, {});
      first.output(first.op("Identity", {first.input(prefix + "c", BP_BOOL, {})}));
      first.output(first.op(
          "Tanh", {first.op("Add", {first.input(prefix + "v", BP_F32, {"rows", kWidth}), any()})}));
      return graph.op("Loop", {graph.ints({}, {static_cast<int64_t>(dice_.below(4))}), "", x},
                      {{"body", first}});
    }
    first.output(first.op("Neg", {x}));
    second.output(second.op("Identity", {any()}));
    const std::string total = graph.op("ReduceSum", {"b"}, {{"keepdims", 0}});
    return graph.op("If", {graph.op("Less", {total, graph.floats({}, {0})})},
                    {{"then_branch", first}, {"else_branch", second}});
  }

  std::string grow() {
    const std::string x = any();
    switch (dice_.below(16)) {
      case 0:
        return graph.op(dice_.pick({"Relu", "Neg", "Abs", "Tanh", "Softmax", "Identity"}), {x});
      case 1: return graph.op("Add", {x, graph.op("Neg", {weight({kWidth})})});
      case 2: return graph.op("MatMul", {x, graph.op("Transpose", {weight({kWidth, kWidth})})});
      case 3:
        return graph.op("Gemm", {x, weight({kWidth, kWidth}), weight({kWidth})}, {{"transB", 1}});
      case 4: return graph.op("Transpose", {graph.op("Abs", {graph.op("Transpose", {x})})});
      case 5: return graph.op("Gather", {x, graph.ints({3, 0, -1, 1})}, {{"axis", 1}});
      case 6: return graph.op("Where", {graph.op("Less", {"a", "b"}), x, any()});
      case 7: return in_dtype(x, dice_.one_in(2) ? BP_F16 : BP_F64);
      case 8: return reshaped(x);
      case 9: return split_and_join(x);
      case 10: return data_shaped(x);
      case 11: return control(x, dice_.one_in(2));
      default: return graph.op(dice_.pick({"Add", "Sub", "Mul", "Max"}), {x, any()});
    }
  }

  Dice& dice_;
  Lines pool_;
};

bp::Options random_declarations(Dice& dice) {
  bp::Options options{{"sim.devices", "2"},
                      {"sim.ops", dice.subset(kOps, 1 + dice.below(4))},
                      {"sim.dtypes", "f32," + dice.subset({"f16", "f64", "i64", "bool"}, 2)}};
  if (dice.one_in(3))
    options.emplace_back("sim.fault", dice.pick({"refuse:", "refuse_shape:"}) + dice.pick(kOps));
  if (dice.one_in(6))
    options.emplace_back("sim.memory", std::to_string(256 * (4 + dice.below(16))));
  return options;
}

bp::Options random_choices(Dice& dice, const bp::Runtime& runtime, const bp::Model& model) {
  bp::Options options{{"device", dice.pick({"sim:0", "sim:1", "sim:0,sim:1", "sim:1,reference"})},
                      {"weigh", dice.pick({"on", "off"})},
                      {"guard", dice.one_in(4) ? "on" : "off"}};
  const bp::Options plain = options;
  for (const Record& node : Report(runtime.plan(model, plain)).nodes) {
    if (node.at("how") == "native" && node.at("device").starts_with("sim") && dice.one_in(3)) {
      options.emplace_back("pin." + node.at("name"), dice.pick({"sim:0", "sim:1", "reference"}));
    }
  }
  return options;
}

/// The largest difference, relative to the size of the expected values.
double distance(const bp::Tensor& actual, const bp::Tensor& expected) {
  if (actual.shape() != expected.shape()) return INFINITY;
  const Floats got = actual.to_vector<float>();
  const Floats want = expected.to_vector<float>();
  double scale = 1;
  double worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i])) return INFINITY;
    scale = std::max<double>(scale, std::abs(want[i]));
    worst = std::max<double>(worst, std::abs(got[i] - want[i]));
  }
  return worst / scale;
}

void run_case(unsigned seed, const bp::Runtime& oracle) {
  Dice dice(seed);
  const RandomGraph random(dice);
  const bp::Model model = load(random.graph);
  const bp::Options declarations = random_declarations(dice);
  int misuses = 0;
  {
    const bp::Runtime runtime(declarations, [&](bp_log_level level, const char*) {
      misuses += level == BP_LOG_ERROR ? 1 : 0;
    });
    // A pinned node has nowhere to move when it is refused or does not fit.
    const bool may_refuse = declarations.size() > 3;
    bp::Options choices = random_choices(dice, runtime, model);
    if (may_refuse) choices.resize(3);
    bp::Context context(runtime.compile(model, "", choices));
    const bp::Program reference = oracle.compile(model, "reference");
    for (const int64_t rows : {2, 2, static_cast<int>(dice.below(4)) + 1}) {
      bp::Inputs inputs{{"a", tensor({rows, kWidth}, dice.floats(rows * kWidth))},
                        {"b", tensor({rows, kWidth}, dice.floats(rows * kWidth))}};
      const std::vector<bp::Tensor> expected = reference.run(inputs);
      bp::RunOptions options;
      if (!may_refuse && dice.one_in(3))
        inputs[0].second = inputs[0].second.to(runtime.device(dice.pick({"sim:0", "sim:1"})));
      options.flags =
          (dice.one_in(3) ? BP_RUN_ASYNC : 0) | (dice.one_in(3) ? BP_RUN_KEEP_ON_DEVICE : 0);
      if (dice.one_in(3)) options.outputs = {bp::Tensor::empty(bp::DType::f32, {rows, kWidth})};
      const std::vector<bp::Tensor> actual = context.run(inputs, options);
      // Widening skips roundings to f16 that `reference` makes.
      for (size_t i = 0; i < actual.size(); ++i)
        REQUIRE(distance(actual[i], expected[i]) < (random.uses_halves ? 1e-2 : 1e-5));
    }
  }
  REQUIRE(misuses == 0);
}

}  // namespace

TEST_CASE("random graphs on random devices match reference") {
  const char* asked = std::getenv("BACKPLANE_RANDOM_CASES");
  const auto cases = static_cast<unsigned>(asked == nullptr ? 500 : std::stoul(asked));
  const bp::Runtime oracle;
  for (unsigned seed = 0; seed < cases; ++seed) {
    CAPTURE(seed);
    run_case(seed, oracle);
  }
}
