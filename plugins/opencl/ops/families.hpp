// Each family of ops adds its rows to the op table.
#pragma once

#include <backplane/plugin.hpp>

namespace bp_opencl {

void declare_elementwise(backplane::plugin::Plugin& plugin);
void declare_movement(backplane::plugin::Plugin& plugin);
void declare_products(backplane::plugin::Plugin& plugin);
void declare_rows(backplane::plugin::Plugin& plugin);
void declare_windows(backplane::plugin::Plugin& plugin);

}  // namespace bp_opencl
