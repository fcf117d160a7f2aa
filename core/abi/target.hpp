// What the planner knows of a device: declarations only.
#pragma once

#include <backplane/plugin.h>

#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace bp {

/// A plugin's tables, validated and brought to this core's struct sizes.
struct Declarations {
  /// Adds a row. Its dtypes, which are copied, are for the op's type variables in `dtypes_opset`.
  void add(const std::string& op, bp_op row, int32_t dtypes_opset);

  std::string plugin;
  /// By Node::op, in the plugin's order. A target file's rows have no kernel.
  std::map<std::string, std::vector<bp_op>, std::less<>> ops;
  /// Likewise, those with BP_OP_QUANTIZED. Each has two sets of dtypes.
  std::map<std::string, std::vector<bp_op>, std::less<>> quantized;
  std::list<std::vector<bp_dtypes>> dtypes;  ///< What the rows point at.
  int32_t opset = BP_OPSET;  ///< The oldest that a row of one of the core's ops has.
  void* instance = nullptr;
  bp_status (*group)(const bp_call*) = nullptr;
  bp_status (*claim)(const bp_call*) = nullptr;
  std::string loss;  ///< For a device that is lost, and so declares nothing: how that happened.
};

struct Target {
  std::string name;  ///< "plugin:number"
  bp_device_info info{};
  /// Also keeps alive the plugin, and so whatever `info` points at.
  std::shared_ptr<const Declarations> declarations;

  bool host_memory() const { return (info.traits & BP_DEVICE_HOST_MEMORY) != 0; }
};

/// A copy of a plugin's struct in which the fields that it is too old to have are zero.
template <class Struct>
Struct sized_copy(const Struct* from) {
  Struct copy{};
  __builtin_memcpy(&copy, from, from->size < sizeof copy ? from->size : sizeof copy);
  copy.size = sizeof copy;
  return copy;
}

}  // namespace bp
