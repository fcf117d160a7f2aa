// The sim.* options.
#pragma once

#include "reference.hpp"

namespace sim {

enum class Fault { none, refuse, refuse_shape, fail, wrong, overrun, crash, exit, hang };

struct DeclaredOp {
  const bp_op* row;  ///< In reference's table.
  Fault fault = Fault::none;
  bool plain = true;       ///< It has an ordinary row.
  bool quantized = false;  ///< It has a quantised one.
};

struct Settings {
  /// Declares the options and reads them. Fails on a value that it does not understand.
  Settings(bp::Plugin& plugin, const Reference& reference);

  /// Null if reference lacks the op.
  const DeclaredOp* find(std::string_view op) const;
  /// Whether it is a graph compiler, which takes all that it can as one group.
  bool compiles() const { return quantized || compile_ms > 0; }

  uint64_t devices = 0;
  uint64_t memory = 0;  ///< Of each device, in bytes.
  uint64_t compile_ms = 0;
  bool quantized = false;
  bool trace = false;
  bp::DTypes dtypes;
  std::vector<DeclaredOp> ops;  ///< All that reference has.
};

/// "f32"
const char* name(bp::DType dtype);

}  // namespace sim
