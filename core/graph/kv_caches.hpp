// Finding the KV caches of a model's GroupQueryAttention nodes, and what tells them their length.
#pragma once

#include "graph/graph.hpp"

namespace bp {

/// Inputs and outputs go by their place in the graph's lists.
struct KvCaches {
  /// An input that only its node reads, and the output that it becomes, which no node reads.
  struct Cache {
    size_t input;
    size_t output;
    bool slides;
    int64_t window;
  };
  struct Axis {
    size_t input;
    size_t axis;
  };
  /// The source of every node's total_sequence_length, which can be raised with no effect but on
  /// the length of the caches.
  struct Length {
    size_t input;
    /// For an attention mask, the axis to pad with zeros. Otherwise the input is the number itself.
    std::optional<size_t> axis;
    Axis tokens;  ///< Its extent is the number of new tokens.
  };

  /// A cache is [batch, head, token, size].
  static constexpr size_t kTokenAxis = 2;

  std::vector<Cache> caches;
  /// Set only if `caches` has those of all the nodes.
  std::optional<Length> length;
};

KvCaches find_kv_caches(const Graph& graph);

}  // namespace bp
