// The constants of a program that is being made: computing them, and putting them on devices.
#pragma once

#include <unordered_map>

#include "exec/kernel.hpp"

namespace bp {

/// The buffers that a program's kernels hold, by constant id and device, so that each weight is
/// copied once.
using ConstantBuffers = std::map<std::pair<uint64_t, const Device*>, std::weak_ptr<Buffer>>;

/// Serves one graph. A large computed constant lives only while somebody holds its bytes.
class GraphConstants : public ConstantSource {
 public:
  GraphConstants(const GraphPlan& plan, const Uses& uses, std::span<const DevicePtr> devices,
                 ConstantBuffers& buffers);

  /// The result may refer to this object. Loading it may throw Refused.
  ConstantPtr constant(ValueId value) override;
  BufferPtr buffer(const Constant& constant, const DevicePtr& device, Bytes loaded) override;

 private:
  class Operands;
  using Computed = std::unordered_map<ValueId, Bytes>;

  Bytes compute(ValueId value);
  void compute_node(int32_t node, Computed& computed);
  void run_kernel(int32_t node, Computed& computed);

  const GraphPlan& plan_;
  std::span<const DevicePtr> devices_;
  ConstantBuffers& buffers_;
  const Uses& uses_;
  std::unordered_map<ValueId, ConstantPtr> lazy_;
  Computed small_;
};

/// The elements that the shape rules worked out, which must all be constants, as bytes.
Bytes evaluated_bytes(const Facts& facts);

}  // namespace bp
