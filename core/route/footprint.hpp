// The memory that a plan takes on each device. It reads no weights.
#pragma once

#include "route/plan.hpp"

namespace bp {

/// What one device holds during a run, in bytes.
struct MemoryUse {
  uint64_t weights = 0;
  uint64_t new_weights = 0;  ///< As allocated, and without those that are there already.
  uint64_t cache = 0;        ///< The outputs that extend an input: KV caches.
  uint64_t held = 0;         ///< All that lasts the whole run: outputs, and the caches' inputs.
  uint64_t arena = 0;
  /// Where a shape is unknown, the figures are the least that they can be.
  bool cache_known = true;
  bool values_known = true;
  std::vector<uint64_t> held_by;  ///< `held`, by task.
  std::vector<uint64_t> live_at;  ///< The bytes in use in the arena, by task.

  uint64_t values() const { return held + arena; }
  uint64_t need() const { return new_weights + values(); }
};

/// A plan's graphs as one list of tasks, with each body in the place of its node. The plan must
/// outlive it.
class Footprint {
 public:
  struct Weight {
    uint64_t bytes = 0;
    uint64_t id = 0;  ///< Of a stored constant; 0 for one that is computed.

    /// What placing it takes from the room.
    uint64_t cost(const Room& room) const;
  };
  /// A node that has a kernel.
  struct Task {
    const Node* node;
    const Placement* placement;
    int32_t time;  ///< Its step's place in the run.
    std::vector<int32_t> weights;
  };
  struct Read {
    int32_t task;
    int target;  ///< -1 if it is read on the host.
  };
  /// A value that is not constant, with its views.
  struct Flow {
    uint64_t bytes = 0;    ///< With each unknown dimension as 1.
    uint64_t typical = 0;  ///< With a middling size for each, to compare values by.
    bool known = true;
    int rank = -1;
    int32_t producer = -1;  ///< A task.
    std::vector<Read> reads;
    int32_t overwrites = -1;  ///< A flow whose memory it may take.
    int32_t source = -1;      ///< The input of which it is a copy, perhaps a longer one.
    bool extends = false;     ///< It has more than that input.
    bool inner = false;       ///< It stays inside a group.
    bool result = false;      ///< An output of its graph.
    bool past = false;        ///< An input that a cache extends.

    bool is_cache() const { return result && extends; }
  };

  /// `shapes`, if given, are those of the graph's inputs.
  Footprint(const Plan& plan, const std::optional<std::vector<Shape>>& shapes);

  MemoryUse on(int target, const Room& room = {}) const;

  std::vector<Weight> weights;
  std::vector<Task> tasks;
  std::vector<Flow> flows;

 private:
  class Collector;
  class Tally;

  const Plan& plan_;
  int32_t steps_ = 0;
};

}  // namespace bp
