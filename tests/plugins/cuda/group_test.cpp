// The plugin's grouping pass, on graphs that are made by hand.
#include <backplane/kit/library.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "kit/graph.hpp"

TEST_CASE("a custom op that is named like a standard one is not fused") {
  const std::string custom = GENERATE("", "MatMul", "Identity", "Relu");
  kit::Graph g;
  int32_t x = g.value({2, 2});
  for (const char* op : {"MatMul", "Identity", "Relu"}) {
    const auto inputs = g.nodes.empty() ? kit::Indices{x, x} : kit::Indices{x};
    x = g.node(op, inputs, g.value({2, 2}), op == custom ? "com.example" : "");
  }
  const bp_plugin* plugin = nullptr;
  const kit::bp::Library library(HOST_BUILD);
  REQUIRE(library.find<decltype(bp_plugin_create)>("bp_plugin_create")(&g.host, &plugin) == BP_OK);
  CHECK(plugin->group(g.call(plugin->instance)) == BP_OK);
  plugin->destroy(plugin->instance);
  CHECK(g.proposals == std::vector<kit::Indices>(custom.empty() ? 1 : 0, {0, 1, 2}));
}
