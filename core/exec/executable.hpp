// A plan with its kernels prepared. Threads share it.
#pragma once

#include <climits>
#include <list>

#include "device/tensor.hpp"
#include "exec/constants.hpp"
#include "exec/inputs.hpp"

namespace bp {

class Cache;

struct PreparedSegment {
  /// A value that comes from outside the segment, and is not constant.
  struct Input {
    ValueId value = kAbsent;
    bool elements = false;  ///< Whether the shapes inside depend on its elements too.
  };
  /// The last use of what later segments or the caller need.
  static constexpr int32_t kOutlives = INT32_MAX;

  const Segment* segment = nullptr;
  std::vector<std::unique_ptr<Kernel>> kernels;  ///< For each step; null where there is none.
  std::vector<Input> inputs;
  std::vector<ValueId> outputs;
  std::vector<ValueId> released;  ///< Inputs that nothing needs afterwards.
  /// The last step that reads a value or any view of the same data.
  std::unordered_map<ValueId, int32_t> last_use;
};

struct PreparedGraph;

/// A branch, or a loop's body. It may never run, so if preparing it fails or would cost much, that
/// is left to the run that reaches it.
struct Body {
  explicit Body(const GraphPlan& from) : plan(&from) {}

  const GraphPlan* plan;
  mutable std::atomic<const PreparedGraph*> ready = nullptr;
  // The executable's lock guards the rest.
  mutable std::shared_ptr<const PreparedGraph> prepared;
  mutable std::shared_ptr<const Refusals> refusals;
  mutable std::vector<BufferPtr> weights;  ///< Until it is ready, since their file may change.
};

struct PreparedGraph {
  explicit PreparedGraph(const GraphPlan& from) : plan(&from), uses(from.graph) {}

  const GraphPlan* plan;
  Uses uses;
  std::vector<PreparedSegment> segments;
  /// The constants that are outputs, or that control nodes and views read, in host memory.
  std::map<ValueId, Tensor> constants;
  /// The constant shape inputs whose elements the planner did not read.
  std::unordered_map<ValueId, Facts> shape_constants;
  std::map<int32_t, std::list<Body>> bodies;
  /// For each input, the space in which all its readers need it, if they agree.
  std::vector<std::optional<Device*>> input_spaces;
  /// For each output of the main graph, whether no other output is the same value.
  std::vector<bool> listed_once;
};

class Executable {
 public:
  /// `devices` match the plan's targets, and `buffers` and `cache`, which may be null, must outlive
  /// this. Throws Refused, with every refusal that it met.
  Executable(std::shared_ptr<const Plan> plan, std::vector<DevicePtr> devices,
             ConstantBuffers& buffers, Cache* cache, bool lasting);

  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  const PreparedGraph& main() const { return *main_; }
  /// Prepares one of its bodies, unless that is done. May throw Refused.
  const PreparedGraph& prepared(const Body& body) const;
  const DimTies& ties() const { return ties_; }
  bool guarded() const { return guarded_; }
  /// Whether it is for fixed dimensions, so that nothing of it is to be made twice.
  bool lasting() const { return lasting_; }
  /// About how much memory its kernels and their weights take.
  size_t bytes() const { return bytes_; }
  /// By target, the bytes of weights that its kernels hold now.
  std::vector<uint64_t> held_weights() const;
  /// Calls `visit` for each kernel, those of prepared bodies too.
  void each_kernel(const std::function<void(const Kernel&)>& visit) const;

 private:
  PreparedGraph prepare(const GraphPlan& plan, Refused& refused) const;
  void prepare_ahead(const Body& body, Refused& refused) const;

  std::shared_ptr<const Plan> plan_;
  std::vector<DevicePtr> devices_;
  ConstantBuffers& buffers_;
  Cache* cache_;
  bool lasting_;
  DimTies ties_;
  bool guarded_;
  size_t bytes_;
  mutable CallMutex preparing_;
  std::optional<PreparedGraph> main_;
};

}  // namespace bp
