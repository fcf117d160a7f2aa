// The cases that run no op.
#pragma once

#include <string>
#include <vector>

#include "subject.hpp"

namespace backplane::conformance {

/// Comes first. Its runner loads the plugin and opens the device.
inline constexpr char kOpenCase[] = "device/open";
/// Comes last. Its runner releases the runtime, which closes the device and destroys the plugin,
/// and then exits.
inline constexpr char kCloseCase[] = "device/close";

/// The names of the cases for a device with memory of its own.
std::vector<std::string> memory_cases();
/// Runs one of them.
void run_memory_case(const Subject& subject, const std::string& name);

}  // namespace backplane::conformance
