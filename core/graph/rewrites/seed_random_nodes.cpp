#include "graph/builder.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"

namespace bp {
namespace {

/// The whole numbers that a float holds exactly: most ops' seeds are floats.
constexpr uint64_t kFloatSeeds = uint64_t{1} << 24U;

/// One step of SplitMix64.
uint64_t mixed(uint64_t state, uint64_t word) {
  uint64_t z = state + word + 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EB;
  return z ^ (z >> 31U);
}

}  // namespace

void seed_random_nodes(Graph& graph, uint64_t seed) {
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) seed_random_nodes(body, seed);
    if (node.def == nullptr || !node.def->is(kRandom) || node.has("seed")) continue;
    uint64_t own = mixed(mixed(0, seed), node.origins.empty() ? 0 : node.origins[0]);
    for (const char letter : node.name) own = mixed(own, static_cast<unsigned char>(letter));
    own %= kFloatSeeds;
    set(node,
        node.op == "Dropout" ? Setting("seed", own) : Setting("seed", static_cast<float>(own)));
  }
}

}  // namespace bp
