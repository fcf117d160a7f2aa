// The device under test, and what can come of a case.
#pragma once

#include <backplane/backplane.hpp>
#include <set>
#include <stdexcept>
#include <string>

namespace backplane::conformance {

struct Subject {
  Runtime runtime;
  Device device;
  bool may_pause = true;                ///< Its kernels survive `run_paused`.
  std::set<std::string> stressed = {};  ///< The kernels that `Case::thorough` has been applied to.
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
