// The shared flags as the library's options.
#pragma once

#include "commands.hpp"

namespace backplane::cli {

/// The options, sorted by the call that takes them.
struct Settings {
  explicit Settings(const Arguments& arguments);

  Options runtime;
  Options model;
  Options plan;
};

/// Whether a command's PLUGIN or DEVICE is a file. A name has neither '/' nor '.'.
bool is_file_name(const std::string& word);

}  // namespace backplane::cli
