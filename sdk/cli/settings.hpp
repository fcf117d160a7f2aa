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

}  // namespace backplane::cli
