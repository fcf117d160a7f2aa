// Which devices there are, and what they are called.
#pragma once

#include <backplane/plugin.hpp>

namespace bp_opencl {

/// Declares the devices and the option `opencl.auto`.
void declare_devices(backplane::plugin::Plugin& plugin);

}  // namespace bp_opencl
