// Reads the library's JSON reports.
#pragma once

#include <backplane/backplane.hpp>
#include <string>
#include <vector>

namespace backplane {

/// A node of the file, as a plan places it.
struct PlannedNode {
  std::string name;
  std::string op;
  std::string device;
  std::string how;
  std::string reason;
  std::string fused_into;
  std::vector<std::string> outputs;
};

/// A row of a device's op table.
struct DeclaredOp {
  std::string op;
  std::vector<std::vector<DType>> dtypes;  ///< For T, U, V... An empty set means "as T".
  bool custom = false;                     ///< It is not in the op reference.
};

/// What a target file says.
struct Declarations {
  std::string device;
  bool host_memory = false;
  std::vector<DeclaredOp> ops;
  std::vector<DeclaredOp> quantized;  ///< Their dtypes are the codes of activations and weights.
};

std::vector<PlannedNode> planned_nodes(const Plan& plan);
Declarations read_declarations(const std::string& target_file);
/// The name of the plugin that the runtime loaded from this file.
std::string plugin_in_file(const Runtime& runtime, const std::string& file);

}  // namespace backplane
