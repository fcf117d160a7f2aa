// A plan with its kernels prepared. Immutable, and shared between threads.
#pragma once

#include <climits>

#include "device/tensor.hpp"
#include "exec/constants.hpp"

namespace bp {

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

struct PreparedGraph {
  explicit PreparedGraph(const GraphPlan& from) : plan(&from), uses(from.graph) {}

  const GraphPlan* plan;
  Uses uses;
  std::vector<PreparedSegment> segments;
  /// The constants that are outputs, or that control nodes and views read, in host memory.
  std::map<ValueId, Tensor> constants;
  /// The constant shape inputs whose elements the planner did not read.
  std::unordered_map<ValueId, Facts> shape_constants;
  std::map<int32_t, std::vector<PreparedGraph>> bodies;
};

class Executable {
 public:
  /// `devices` match the plan's targets. Throws Refused, with every refusal that it met.
  Executable(std::shared_ptr<const Plan> plan, std::vector<DevicePtr> devices,
             ConstantBuffers& buffers);

  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  const PreparedGraph& main() const { return *main_; }
  bool guarded() const { return guarded_; }
  /// Calls `visit` for each kernel, those of bodies too.
  void each_kernel(const std::function<void(const Kernel&)>& visit) const;

 private:
  PreparedGraph prepare(const GraphPlan& plan, ConstantBuffers& buffers, Refusals& refusals) const;

  std::shared_ptr<const Plan> plan_;
  std::vector<DevicePtr> devices_;
  bool guarded_;
  std::optional<PreparedGraph> main_;
};

}  // namespace bp
