// The cases that a device's declarations call for.
#pragma once

#include <string>
#include <vector>

#include "tolerance.hpp"
#include "tooling/reports.hpp"

namespace backplane::conformance {

enum class Kind {
  guarded,     ///< A script, with poisoned outputs and guard bytes.
  queued,      ///< A script, with several runs in flight on tensors that stay on the device.
  concurrent,  ///< A script, from several threads at once.
  repeated,    ///< A script, run and compiled again and again, to find leaks.
  graph,       ///< Like `guarded`, for a script that was made at random.
  carried,     ///< A script, with outputs kept for the next run: a KV cache.
  service,     ///< A test of the device's memory, or of closing it.
  undeclared,  ///< An op that the plugin does not claim.
  untested,    ///< An op that it claims, and that has no cases.
  unknown,     ///< An op that it claims as ONNX's, and that Backplane does not know.
};

struct Case {
  std::string name;  ///< "Conv/f32/dilations", "memory/round-trip", or an op's name.
  Kind kind = Kind::guarded;
  std::string script;
  Tolerance tolerance;
  std::vector<std::string> ops = {};  ///< Those of a graph.
  /// A kernel that no case has run before is also tried as `concurrent` and `repeated` would.
  bool thorough = false;
  bool on_request = false;  ///< Left out for the time that it takes, unless a filter picks it.
};

/// Whether it has a tensor of over a million elements.
inline bool is_huge(const Case& test) { return test.name.find("/huge") != std::string::npos; }

/// An op that a device runs between DequantizeLinear and QuantizeLinear, with the dtypes of codes.
struct QuantizedOp {
  std::string op;
  DType activations;
  DType weights;

  bool operator==(const QuantizedOp&) const = default;
};

/// Every combination of dtypes that a row of the op table allows.
std::vector<Binding> bindings(const DeclaredOp& row);

/// In the order in which they run. Each name appears once.
std::vector<Case> catalogue(const Declarations& declarations,
                            const std::vector<QuantizedOp>& quantized);

}  // namespace backplane::conformance
