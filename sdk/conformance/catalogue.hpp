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
};

/// In the order in which they run. Each name appears once.
std::vector<Case> catalogue(const Declarations& declarations);

}  // namespace backplane::conformance
