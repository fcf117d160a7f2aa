// What a trace says of one kernel call or transfer, besides its time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

struct bp_graph;

namespace bp {

class Device;
class Kernel;

struct Work {
  std::string name;
  std::string op;
  std::string device;
  std::vector<std::string> inputs;  ///< As "f32[1, 128]".
  std::vector<std::string> outputs;
  double multiply_adds = 0;
  double bytes = 0;  ///< Of its operands, each counted once.
  bool is_transfer = false;
  bool queued = false;  ///< Only a trace makes the host wait for it.

  auto operator<=>(const Work&) const = default;
};

/// `graph` is that of a call that the kernel has run.
Work kernel_work(const Kernel& kernel, const bp_graph& graph);
/// Null stands for the host.
Work transfer_work(std::string_view value, size_t bytes, const Device* from, const Device* to);

}  // namespace bp
