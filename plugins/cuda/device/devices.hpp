// Declares the plugin's devices, options and extensions.
#pragma once

#include <backplane/plugin.hpp>

namespace bp_cuda {

void declare_devices(backplane::plugin::Plugin& plugin);

}  // namespace bp_cuda
