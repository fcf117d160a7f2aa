// The constants of a program that is being made: computing them, and putting them on devices.
#pragma once

#include <deque>
#include <unordered_map>

#include "exec/kernel.hpp"

namespace bp {

/// The buffers that a program's kernels hold, by constant id and device, so that each weight is
/// copied once. Thread-safe.
class ConstantBuffers {
 public:
  /// `shares` says that a device is isolated, so that the host's buffers are to be shared with it.
  explicit ConstantBuffers(bool shares) : shares_(shares) {}

  /// A buffer for the bytes in host memory.
  BufferPtr on_host(Bytes bytes) const;
  /// Null if nobody holds one.
  BufferPtr find(uint64_t id, const Device* device) const;
  void add(uint64_t id, const BufferPtr& buffer);
  void forget_unused();
  /// The bytes of all those on a device. Adds their ids to `ids`.
  uint64_t list(const Device& device, std::set<uint64_t>& ids) const;

 private:
  bool shares_;
  mutable LeafMutex mutex_;
  std::map<std::pair<uint64_t, const Device*>, std::weak_ptr<Buffer>> buffers_;
};

/// Whether computing a graph's constants takes far more time or memory than reading its weights.
bool is_costly_to_fold(const GraphPlan& plan);
/// The stored constants of a graph and its bodies. While these are held, preparing it reads no
/// file.
std::vector<BufferPtr> hold_weights(const GraphPlan& plan, ConstantBuffers& buffers);

/// Serves one graph. Of the large computed constants, it keeps only a few that have more readers.
class GraphConstants : public ConstantSource {
 public:
  GraphConstants(const GraphPlan& plan, const Uses& uses, std::span<const DevicePtr> devices,
                 ConstantBuffers& buffers, GraphCachePtr blobs);

  /// The result may refer to this object. Loading it may throw Refused.
  ConstantPtr constant(ValueId value) override;
  BufferPtr buffer(const Constant& constant, const DevicePtr& device, Bytes loaded) override;
  BufferPtr charge(const Constant& constant, Device& device, bool packed) override;

 private:
  class Operands;
  using Computed = std::unordered_map<ValueId, Bytes>;

  Bytes compute(ValueId value);
  void compute_node(int32_t node, Computed& computed);
  void keep(ValueId value, const Bytes& bytes);
  void run_kernel(int32_t node, Computed& computed);

  const GraphPlan& plan_;
  std::span<const DevicePtr> devices_;
  ConstantBuffers& buffers_;
  GraphCachePtr blobs_;
  const Uses& uses_;
  std::unordered_map<ValueId, ConstantPtr> lazy_;
  /// By constant and memory. Kernels that pack one constant are taken to share the copy.
  std::map<std::tuple<uint64_t, const Memory*, bool>, std::weak_ptr<Buffer>> charges_;
  Computed kept_;
  std::deque<ValueId> large_;  ///< Those of `kept_` that may be dropped, the oldest first.
  size_t large_bytes_ = 0;
};

/// The elements that the shape rules worked out, which must all be constants, as bytes.
Bytes evaluated_bytes(const Facts& facts);

}  // namespace bp
