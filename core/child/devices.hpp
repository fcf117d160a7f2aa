// The requests about a device, its memory and its queues.
#pragma once

#include "child/session.hpp"

namespace bp::isolate {

void open_device(Session& session, Reader& request, Message& reply);
/// Any of those that start with a device's handle, and make one call of the plugin.
void use_device(const Plugin& plugin, Kind kind, Reader& request, Message& reply);

}  // namespace bp::isolate
