// Kernels that stop early when their run is cancelled. control.h has the rules.
#ifndef BACKPLANE_KIT_CONTROL_HPP
#define BACKPLANE_KIT_CONTROL_HPP

#include <backplane/control.h>

#include <atomic>
#include <backplane/plugin.hpp>

namespace backplane::plugin {

/// Keep one in the plugin's state. Under a core that lacks the extension, nothing stops early.
class Control {
 public:
  explicit Control(Plugin& plugin) : host_(plugin.host()) {
    plugin.extension(BP_EXTENSION_CONTROL, &table_);
  }
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;

  /// Throws if the run is to stop. Call it at least every millisecond or so.
  void poll() const {
    if (stops()) stop();
  }
  /// How many threads a loop would get now. Size scratch memory by Host::workers all the same.
  size_t threads() const {
    return services_ == nullptr ? host_.workers() : services_->threads(host_.raw());
  }
  /// As Host::parallel_for, but polls before each index. It returns only if all have been called.
  template <class Body>
  void parallel_for(size_t count, const Body& body) const {
    std::atomic<bool> stopped = false;
    host_.parallel_for(count, [&](size_t index, size_t worker) {
      if (stopped.load(std::memory_order_relaxed) || stops()) {
        stopped.store(true, std::memory_order_relaxed);
      } else {
        body(index, worker);
      }
    });
    if (stopped) stop();
  }

 private:
  bool stops() const { return services_ != nullptr && services_->poll() != BP_OK; }
  [[noreturn, gnu::cold, gnu::noinline]] static void stop() {
    throw Error(BP_CANCELLED, "the run was cancelled");
  }
  static void connect(void* user, const bp_control_services* services) {
    static_cast<Control*>(user)->services_ = services;
  }

  Host host_;
  const bp_control_services* services_ = nullptr;
  bp_control table_{sizeof(bp_control), this, connect};
};

}  // namespace backplane::plugin

#endif
