#include "exec/reseed.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

namespace bp {
namespace {

/// The whole numbers that a float holds exactly. Kernels may convert a seed to an integer.
constexpr uint64_t kFloatSeeds = uint64_t{1} << 24U;

/// Steps from the seed by an odd stride, so the low n bits repeat only after 2^n draws. The stride
/// differs between seeds, so that two nodes do not walk through the same seeds.
uint64_t stepped(uint64_t seed, uint64_t identity, uint64_t draw) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t stride = (((identity + 1) * kGoldenRatio) >> 32U) | 1U;
  return seed + (stride * draw);
}

bool is_seed(const bp_attribute* attribute) {
  return std::string_view(attribute->name) == "seed" && attribute->count == 1;
}

}  // namespace

ReseededGraph::ReseededGraph(const bp_graph& graph, uint64_t draw)
    : graph_(graph), nodes_(graph.nodes, graph.nodes + graph.num_nodes) {
  graph_.nodes = nodes_.data();
  for (const bp_node*& node : nodes_) {
    std::vector attributes(node->attributes, node->attributes + node->num_attributes);
    const auto seed = std::ranges::find_if(attributes, is_seed);
    if (seed == attributes.end() || *node->domain != '\0') continue;
    Copy& copy = copies_.emplace_back();
    copy.seed = **seed;
    if (copy.seed.kind == BP_ATTR_INTS) {
      const auto given = static_cast<uint64_t>(*copy.seed.ints);
      copy.integer = static_cast<int64_t>(stepped(given, given, draw) % (uint64_t{1} << 63U));
      copy.seed.ints = &copy.integer;
    } else {
      const float given = *copy.seed.floats;
      const auto whole = std::abs(given) < kFloatSeeds ? static_cast<uint64_t>(std::abs(given)) : 0;
      copy.real =
          static_cast<float>(stepped(whole, std::bit_cast<uint32_t>(given), draw) % kFloatSeeds);
      copy.seed.floats = &copy.real;
    }
    *seed = &copy.seed;
    copy.attributes = std::move(attributes);
    copy.node = *node;
    copy.node.attributes = copy.attributes.data();
    node = &copy.node;
  }
}

}  // namespace bp
