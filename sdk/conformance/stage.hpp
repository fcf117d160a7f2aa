// A call into the plugin, named for the case that it crashes, hangs or changes the thread's
// floating-point mode.
#pragma once

#include <functional>
#include <string_view>

namespace backplane::conformance {

/// Calls `work` as the stage `name`, such as "running". If that leaves the floating-point mode
/// changed, puts the mode back and throws Wrong.
void during(std::string_view name, const std::function<void()>& work);

/// The same, on a thread that rounds toward zero and, where it can, flushes subnormals. This finds
/// work that puts back the default mode, and not its caller's.
void during_other_mode(std::string_view name, const std::function<void()>& work);

}  // namespace backplane::conformance
