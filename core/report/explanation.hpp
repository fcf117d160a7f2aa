// A plan in terms of the file's own nodes.
#pragma once

#include "route/plan.hpp"

namespace bp {

struct Explanation {
  /// Strings are empty where they do not apply.
  struct NodeEntry {
    const FileNode* node = nullptr;
    How how = How::skipped;
    std::string device;
    std::string dtype;
    std::string reason;
    std::string fused_into;  ///< The node whose kernel also does this one's work.
    std::string ran_as;      ///< The op that it became.
  };
  struct TransferEntry {
    std::string value;
    std::string from;
    std::string to;
  };
  /// An op that the first device lacks.
  struct MissingOp {
    std::string op;
    size_t nodes = 0;
    int64_t transfers = 0;  ///< How many fewer there would be with it. It may be negative.
  };
  /// Kernels that each do the work of several nodes of the file.
  struct Fusion {
    std::string device;
    std::string ops;      ///< "MatMul+Add+Gelu", or the op that a pattern was raised to.
    bool raised = false;  ///< Otherwise a plugin has grouped the ops.
    size_t count = 0;
  };
  struct Miss {
    size_t node = 0;  ///< An index into `nodes`.
    std::string op;
    std::string reason;
  };

  /// In bytes. A figure is absent if it depends on a shape, or a size, that is not known.
  struct MemoryEntry {
    std::string device;
    uint64_t weights = 0;
    std::optional<uint64_t> scratch;
    std::optional<uint64_t> cache;
    std::optional<uint64_t> capacity;
  };

  std::vector<NodeEntry> nodes;  ///< One for each node of the file.
  std::vector<TransferEntry> transfers;
  std::vector<MissingOp> missing;   ///< The most useful first.
  std::vector<MemoryEntry> memory;  ///< For each device that was named or has work.
  std::vector<std::string> notes;
  std::vector<Fusion> fusions;  ///< The raised ones, and then the most frequent first.
  std::vector<Miss> near_misses;
};

Explanation explain(const Plan& plan);

}  // namespace bp
