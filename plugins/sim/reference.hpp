// The reference plugin, which is linked in, and called through the plugin ABI as the core calls it.
#pragma once

#include <backplane/kit/tensor.hpp>

namespace sim {

namespace bp = backplane::plugin;

class Reference {
 public:
  using Stage = bp_status (*)(const bp_call*);
  /// Gives a shape and a buffer to an output whose shape depends on data.
  using SetOutput = std::function<void(int32_t value, const bp::Shape& shape)>;

  explicit Reference(bp::Host host);
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  ~Reference() { plugin_->destroy(plugin_->instance); }

  bp::Span<const bp_op* const> ops() const { return {plugin_->ops, plugin_->num_ops}; }
  /// Calls a row's `check` or `run` on a graph in host memory, and throws its failure.
  void call(const bp_op& row, Stage stage, const bp_graph& graph, SetOutput set_output = {}) const;

 private:
  bp_host host_{};
  const bp_plugin* plugin_ = nullptr;
};

}  // namespace sim
