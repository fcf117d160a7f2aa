// `backplane check`, without its printing. The calling process never loads a plugin.
#pragma once

#include <functional>

#include "catalogue.hpp"
#include "child.hpp"

namespace backplane::conformance {

enum class Verdict : char { passed = 'p', failed = 'f', skipped = 's' };

struct Result {
  Case test;
  Verdict verdict = Verdict::passed;
  bool computed = false;  ///< A kernel ran, and its results were right.
  std::string message;
  double seconds = 0;
};

struct Request {
  Options options;     ///< For the runtime.
  std::string plugin;  ///< A plugin's or a device's name; empty if `file` is set.
  std::string file;    ///< One of the plugins that `options` load.
  std::string device;  ///< Optional: one of that plugin's devices, by name or number.
  double timeout = 0;  ///< For each stage of a case, in seconds.
};

/// What a device says that it can do.
struct Examined {
  Declarations declarations;
  std::vector<QuantizedOp> quantized;  ///< Those that it declares, and those that it claims.
};

/// Loads the plugin and starts its device. Throws, with the reason, if either fails: ChildLost for
/// a crash or a hang.
Examined examine(const Request& request);

/// Runs the cases on a device that `examine` named, and reports each in order.
void run_cases(const Request& request, const std::string& device, const std::vector<Case>& cases,
               const std::function<void(const Result&)>& report);

}  // namespace backplane::conformance
