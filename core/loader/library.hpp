// A plugin's file: checking it, mapping it, and explaining why the system would not.
#pragma once

#include <string>

#include "abi/plugin.hpp"

namespace bp {

/// Loads the file with its symbols kept local, for the rest of the process. `path` is absolute.
/// Throws a PluginFault.
Plugin::Entry load_entry_point(const std::string& path);

}  // namespace bp
