// Every window here slides over a channels-last image.
#pragma once

#include <backplane/kit/window.hpp>

#include "base/machine.hpp"

namespace backplane::cpu {

using bp::Window, bp::WindowAxis;

/// The core lays a node out with its channels last only if its rank is known.
inline void check_window(bp::Node node) {
  if (node.input(0).rank() < 0) bp::refuse("the rank is not known");
  Window::check(node);
}

inline Window window_of(bp::Node node) {
  if (!node.channels_last()) bp::refuse("the rank was not known while planning");
  return Window(node);
}

}  // namespace backplane::cpu
