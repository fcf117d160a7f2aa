// The sim.* options.
#pragma once

#include "reference.hpp"

namespace sim {

enum class Fault { none, refuse, refuse_shape, fail, wrong, overrun, crash };

struct DeclaredOp {
  const bp_op* row;  ///< In reference's table.
  Fault fault = Fault::none;
};

struct Settings {
  /// Declares the options and reads them. Fails on a value that it does not understand.
  Settings(bp::Plugin& plugin, const Reference& reference);

  /// Null if the op is not declared.
  const DeclaredOp* find(std::string_view op) const;

  uint64_t devices = 0;
  uint64_t memory = 0;  ///< Of each device, in bytes.
  bp::DTypes dtypes;
  std::vector<DeclaredOp> ops;
};

/// "f32"
const char* name(bp::DType dtype);

}  // namespace sim
