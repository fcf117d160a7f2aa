// The device under test, and what can come of a case.
#pragma once

#include <backplane/backplane.hpp>
#include <stdexcept>

namespace backplane::conformance {

struct Subject {
  Runtime runtime;
  Device device;
};

/// Thrown by a case that says nothing about the plugin.
class Skip : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

/// Thrown for a wrong result. Any other exception fails the case too, and may have left the device
/// unusable.
class Wrong : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

}  // namespace backplane::conformance
