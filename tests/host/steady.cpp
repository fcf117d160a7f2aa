// What a transformer asks of the allocator once it is running.
#include "conformance/model_builder.hpp"
#include "host.hpp"

using namespace backplane;
using namespace host;

namespace {

constexpr int64_t kHeads = 4;
constexpr int64_t kHeadSize = kWidth / kHeads;

/// Self-attention as exporters write it, with its square of scores, then a residual and a norm.
Model encoder_layer() {
  builder::Graph graph;
  const auto x = graph.input("x", BP_F32, {"batch", "length", kWidth});
  const auto heads = [&](float weight, const builder::Ints& order) {
    const auto weights = graph.floats({kWidth, kWidth}, builder::Floats(kWidth * kWidth, weight));
    const auto split = graph.op(
        "Reshape", {graph.op("MatMul", {x, weights}), graph.ints({0, 0, kHeads, kHeadSize})});
    return graph.op("Transpose", {split}, {{"perm", order}});
  };
  const auto scores = graph.op("MatMul", {heads(0.1F, {0, 2, 1, 3}), heads(0.2F, {0, 2, 3, 1})});
  const auto mixed = graph.op("MatMul", {graph.op("Softmax", {scores}), heads(0.3F, {0, 2, 1, 3})});
  const auto tokens = graph.op("Transpose", {mixed}, {{"perm", {0, 2, 1, 3}}});
  const auto sum = graph.op("Add", {graph.op("Reshape", {tokens, graph.ints({0, 0, kWidth})}), x});
  const auto ones = graph.floats({kWidth}, builder::Floats(kWidth, 1));
  graph.output(graph.op("LayerNormalization", {sum, ones}));
  const std::string bytes = graph.model();
  return Model::parse(bytes.data(), bytes.size());
}

}  // namespace

SCENARIO(a_repeated_run_allocates_nothing) {
  const Runtime runtime = make_runtime({{"threads", "2"}});
  const Context context(runtime.compile(encoder_layer(), "cpu"));
  const Tensor x = input(2, 50);
  const Tensor y = Tensor::empty(DType::f32, x.shape());
  const bp_tensor* const inputs[] = {x.get()};
  bp_tensor* outputs[] = {y.get()};
  const bp_run arguments{sizeof arguments, 1, nullptr, inputs, 1, outputs, 0, nullptr, 0, 0};
  const auto allocations = [&] {
    const int64_t before = allocator::calls();
    expect(bp_context_run(context.get(), &arguments) == BP_OK, "it runs");
    return allocator::calls() - before;
  };
  expect(allocations() > 0, "the first run's allocations are seen");
  for (int run = 0; run < 3; ++run) {
    const int64_t count = allocations();
    expect(count == 0, "a repeated run allocated " + std::to_string(count) + " times");
  }
}

// A new schedule allocates, and so does a copy of the cache.
SCENARIO(decoding_allocates_nothing) {
  builder::Graph graph;
  const auto x = graph.input("x", BP_F32, {1, "new", kWidth});
  const auto mask = graph.input("mask", BP_I64, {1, "total"});
  const auto narrow = [&](const std::string& value) {
    return graph.op("Cast", {value}, {{"to", BP_I32}});
  };
  const auto count = graph.op("ReduceSum", {mask, graph.ints({1})}, {{"keepdims", 0}});
  const auto past = [&](const char* name) {
    return graph.input(name, BP_F32, {1, kHeads, "past", kHeadSize});
  };
  for (const auto& output :
       graph.node("com.microsoft::GroupQueryAttention",
                  {x, x, x, past("k"), past("v"), narrow(graph.op("Sub", {count, graph.ints({1})})),
                   narrow(graph.op("Gather", {graph.op("Shape", {mask}), graph.ints({}, {1})}))},
                  {"y", "k2", "v2"}, {{"num_heads", kHeads}, {"kv_num_heads", kHeads}})) {
    graph.output(output);
  }
  const std::string bytes = graph.model();
  const Program program = make_runtime().compile(Model::parse(bytes.data(), bytes.size()), "cpu");
  for (const int64_t capacity : {0, 50}) {
    Context context(program);
    context.carry("k2", "k");
    context.carry("v2", "v");
    const Tensor token = input(1, 1);
    const Tensor y = Tensor::empty(DType::f32, token.shape());
    const Tensor cache = Tensor::empty(DType::f32, {1, kHeads, capacity, kHeadSize});
    for (int64_t total = 1; total <= 50; ++total) {
      const Tensor ones = Tensor::from(std::vector<int64_t>(total, 1), {1, total});
      const bp_tensor* const inputs[] = {token.get(), ones.get(), cache.get(), cache.get()};
      bp_tensor* outputs[] = {y.get(), nullptr, nullptr};
      const bp_run run{sizeof run, total == 1 ? 4U : 2U, nullptr, inputs, 3, outputs, 0, nullptr, 0,
                       0};
      const int64_t before = allocator::calls();
      expect(bp_context_run(context.get(), &run) == BP_OK, "it runs");
      const int64_t calls = allocator::calls() - before;
      expect(total <= 3 || calls == 0, "a step allocated " + std::to_string(calls) + " times");
    }
  }
}

SCENARIO(a_loop_over_a_sequence_allocates_in_step_with_its_length) {
  builder::Graph body("body");
  body.output(body.op("Neg", {body.input("item", BP_F32, {1})}), BP_F32, {1});
  builder::Graph graph;
  const auto items = graph.op("SplitToSequence", {graph.input("x", BP_F32, {"n"})});
  const auto mapped = graph.op("SequenceMap", {items}, {{"body", body}});
  graph.output(graph.op("ConcatFromSequence", {mapped}, {{"axis", 0}}));
  const std::string bytes = graph.model();
  const Program program = make_runtime().compile(Model::parse(bytes.data(), bytes.size()));
  const auto allocations = [&](int64_t length) {
    const int64_t before = allocator::calls();
    const Tensor y = program.run({{"x", Tensor::from(std::vector<float>(length, 1), {length})}})[0];
    expect(y.to_vector<float>() == std::vector<float>(length, -1), "the result is right");
    return allocator::calls() - before;
  };
  const int64_t small = allocations(200);
  expect(allocations(2000) < 13 * small, "ten times the items take ten times the allocations");
}

SCENARIO(attention_memory_is_linear_in_length) {
  const auto peak = [](int64_t length) {
    const Runtime runtime = make_runtime({{"threads", "2"}});
    runtime.compile(encoder_layer(), "cpu").run({{"x", input(1, length)}});
    return runtime.device("cpu").memory().peak;
  };
  const uint64_t small = peak(400);
  const uint64_t large = peak(4000);
  const std::string both = std::to_string(small) + " and " + std::to_string(large) + " bytes";
  expect(large > 5 * small, "the peak counts the run's values: " + both);
  expect(large < 11 * small, "ten times the length takes ten times the memory: " + both);
}
