#include <catch2/catch_test_macros.hpp>

#include "base/error.hpp"
#include "core/ops/notation.hpp"
#include "graph/infer.hpp"
#include "graph/op_table.hpp"

using namespace bp;

namespace {

/// A body's inputs get their facts from its node, so they need none.
ValueId input(Graph& graph, const char* facts = "f32") {
  return graph.inputs.emplace_back(graph.add_value("x", notation::facts(facts)));
}

/// Returns the first output. The others follow it.
ValueId add(Graph& graph, const char* text, std::vector<ValueId> inputs,
            std::vector<Graph> bodies = {}, size_t captures = 0) {
  Node& node = graph.nodes.emplace_back(notation::node(text));
  node.inputs = std::move(inputs);
  node.bodies = std::move(bodies);
  node.captures = captures;
  for (ValueId& output : node.outputs) output = graph.add_value("y");
  complete(node);
  return node.outputs[0];
}

ValueId ints(Graph& graph, const Shape& elements) {
  return graph.add_constant("c", constant_from_ints(DType::i64, {std::ssize(elements)}, elements));
}

std::string inferred(Graph& graph, ValueId id) {
  infer_graph(graph);
  return notation::text(graph[id].facts);
}

/// A branch that applies one op to `arity` copies of what it captures.
Graph branch(const char* op, size_t arity) {
  Graph body;
  body.outputs = {add(body, op, std::vector(arity, input(body)))};
  return body;
}

std::string either(const char* condition, const Graph& then, const Graph& otherwise) {
  Graph graph;
  const ValueId y =
      add(graph, "If", {input(graph, condition), input(graph, "f32[b,3]")}, {then, otherwise}, 1);
  return inferred(graph, y);
}

/// A loop's body so far: the iteration and the condition, which it passes on.
Graph loop_body() {
  Graph body;
  input(body);
  body.outputs = {input(body)};
  return body;
}

}  // namespace

TEST_CASE("the table is sorted, and finds each of its ops") {
  for (const OpDef& op : op_table()) REQUIRE(find_op(op.name) == &op);
  CHECK(find_op("Scan") == nullptr);
}

TEST_CASE("completing a node fills in defaults and makes flags 0 or 1") {
  Graph graph;
  add(graph, "Gemm transA=7", {input(graph), input(graph)});
  CHECK(graph.nodes[0].get_int("transA") == 1);
  CHECK(graph.nodes[0].get_int("transB", -1) == 0);
  CHECK(graph.nodes[0].get_float("alpha") == 1);
}

TEST_CASE("an exporter's expand to a shape with -1 keeps its symbols") {
  Graph graph;
  const ValueId shape = add(graph, "Shape", {input(graph, "f32[b,s]")});
  const ValueId target = add(graph, "Concat axis=0", {shape, ints(graph, {-1})});
  const ValueId kept = add(graph, "Equal", {target, ints(graph, {-1})});
  const ValueId fixed = add(graph, "Where", {kept, ints(graph, {1}), target});
  CHECK(inferred(graph, add(graph, "Expand", {input(graph, "f32[1,1,8]"), fixed})) == "f32[b,s,8]");
}

TEST_CASE("only what is computed from constants without chance is constant") {
  Graph graph;
  const ValueId folded = add(graph, "Cast to=1", {ints(graph, {1})});
  const ValueId drawn = add(graph, "RandomNormalLike", {folded});
  const ValueId mixed = add(graph, "Add", {folded, input(graph)});
  infer_graph(graph);
  CHECK(graph[folded].constant);
  CHECK_FALSE(graph[drawn].constant);
  CHECK_FALSE(graph[mixed].constant);
}

TEST_CASE("If keeps what its branches agree on") {
  CHECK(either("bool[]", branch("Relu", 1), branch("Concat axis=1", 2)) == "f32[b,?]");
  CHECK(either("bool[]", branch("Relu", 1), branch("ReduceSum keepdims=0", 1)) == "f32");
  CHECK(either("bool[]=0", branch("Relu", 1), branch("Concat axis=1", 2)) == "f32[b,6]");
  CHECK_THROWS_AS(either("bool[]", branch("Relu", 1), branch("Shape", 1)), Error);
}

TEST_CASE("a shape error in a branch does not fail the model, and a dtype error does") {
  CHECK(either("bool[]", branch("Relu", 1), branch("Softmax axis=5", 1)) == "f32");
  CHECK(either("bool[]=1", branch("Relu", 1), branch("Softmax axis=5", 1)) == "f32[b,3]");
  CHECK_THROWS_AS(either("bool[]", branch("Relu", 1), branch("BitwiseNot", 1)), Error);
}

TEST_CASE("the facts of a carried value hold on every iteration") {
  // The first value grows, and the second lags one iteration behind it.
  Graph body = loop_body();
  const ValueId growing = input(body);
  const ValueId lagging = input(body);
  const ValueId counter = input(body);
  body.outputs.insert(body.outputs.end(), {add(body, "Concat axis=0", {growing, growing}), growing,
                                           add(body, "Add", {counter, counter}), counter});
  Graph graph;
  const ValueId x = input(graph, "f32[1,b]");
  const ValueId first =
      add(graph, "Loop outputs=4", {kAbsent, kAbsent, x, x, ints(graph, {1})}, {body});
  CHECK(inferred(graph, first) == "f32[?,b]");
  CHECK(inferred(graph, first + 1) == "f32[?,b]");
  CHECK(inferred(graph, first + 2) == "i64[1]");
  CHECK(inferred(graph, first + 3) == "i64[?,1]");
  CHECK(notation::text(graph.nodes[0].bodies[0][lagging].facts) == "f32[?,b]");
  CHECK(notation::text(graph.nodes[0].bodies[0][counter].facts) == "i64[1]");
}

TEST_CASE("deeply nested loops are not inferred an exponential number of times") {
  Graph inner = loop_body();
  inner.outputs.push_back(add(inner, "test::Count", {input(inner)}));
  for (int depth = 0; depth < 20; ++depth) {
    Graph outer = loop_body();
    input(outer);
    const ValueId start = add(outer, "RandomNormal shape=1", {});
    outer.outputs.push_back(add(outer, "Loop", {kAbsent, kAbsent, start}, {inner}));
    inner = outer;
  }
  int visits = 0;
  infer_graph(inner, [&](const Node&, std::span<const Facts* const>) {
    ++visits;
    return std::vector{notation::facts("f32[2,2]")};
  });
  CHECK(visits > 0);
  CHECK(visits <= 64);
}

TEST_CASE("a body that does not fit its node is refused") {
  Graph graph;
  add(graph, "Loop", {kAbsent, kAbsent, input(graph)}, {loop_body()});
  CHECK_THROWS_AS(infer_graph(graph), Error);
  CHECK_THROWS_AS(either("bool[]", branch("Relu", 1), Graph()), Error);
}
