// The work of rewriting grows no faster than the graph. It is counted, never timed.
#include <catch2/catch_test_macros.hpp>

#include "core/rewrites/listing.hpp"
#include "graph/rewrite.hpp"
#include "output/text.hpp"
#include "route/narrowing.hpp"

using namespace bp;

namespace {

/// `link` is repeated, with each # in it replaced by the count so far.
Graph chain(std::string text, std::string_view link, int links) {
  for (int i = 0; i < links; ++i) {
    for (const char c : link) text += c == '#' ? std::to_string(i) : std::string(1, c);
  }
  return listing::parse(text);
}

/// A value is never removed, so this counts every node that a rule made, even in vain.
size_t values_made(Graph graph) {
  normalize(graph);
  return graph.values.size();
}

}  // namespace

TEST_CASE("ten times the nodes, constants, inputs or named dimensions take ten times the work") {
  const std::string conv = "x: f32[n,4,h,w]; k: const f32[4,4,1,1]; x = Conv(x k);";
  const std::pair<std::string, const char*> kChains[] = {
      {conv, "c#: const f32[4,1,1]; x = Add(x c#);"},
      {conv, "c#: const f32[4,1,1]; x = Mul(x c#);"},
      {"x: f32[n,4];", "i#: f32[d#,4]; x = Concat(x i#) axis=0;"},
      {"x: f32[n,4];", "i#: f32[d#,4]; s = Shape(i#); x = Expand(x s); x = Add(x i#);"},
      {"x: f32[n,2,4,4];", "s = MatMul(x x); s = Softmax(s); x = MatMul(s x);"},
  };
  for (const auto& [start, link] : kChains) {
    INFO(link);
    CHECK(values_made(chain(start, link, 400)) <= 11 * values_made(chain(start, link, 40)));
  }
}

TEST_CASE("narrowing reads a weight once, however many layers take a slice of it") {
  Graph graph = chain("x: f32[n,8]; w: const f32[8,800];",
                      "part = Slice(w {0} {8} {1}); x = MatMul(x part);", 50);
  int reads = 0;
  for (Value& value : graph.values) {
    if (value.name != "w") continue;
    auto counted = std::make_shared<Constant>(*value.data);
    counted->load = [&reads, data = value.data] {
      ++reads;
      return data->load();
    };
    value.data = counted;
  }
  find_objections(graph, DType::f16);
  CHECK(reads == 1);
}
