// Telling the planner how much memory a program's devices have for it.
#pragma once

#include "device/runtime.hpp"
#include "exec/constants.hpp"

namespace bp {

/// Throws if `memory_limit.DEVICE` names a device that cannot be capped, or that does not exist.
void check_capped_devices(Runtime& runtime, const PlanRequest& request);

/// For one thread at a time.
class Rooms {
 public:
  /// `devices` match the targets of the program's plans. Both must outlive this.
  Rooms(std::span<const DevicePtr> devices, const ConstantBuffers& buffers);

  /// Sets what is free now, and which of the program's weights are where.
  void measure(PlanRequest& request) const;
  /// The same for a plan that is not made for one run. What the program's contexts have taken since
  /// it was made counts as free, since they will run this plan in that very memory.
  void measure_at_rest(PlanRequest& request);
  /// Changes measured rooms to what they would be without the program's plans. False if that is the
  /// same.
  bool without_weights(PlanRequest& request) const;

 private:
  std::span<const DevicePtr> devices_;
  const ConstantBuffers& buffers_;
  std::vector<uint64_t> first_free_;  ///< By target, when it last had none of the weights.
};

}  // namespace bp
