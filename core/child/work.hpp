// The `work` request: the calls that one queue has gathered.
#pragma once

#include "child/server.hpp"

namespace bp::isolate {

/// Stops at the first call that fails.
void work(Server& server, Reader& request, Message& reply);

}  // namespace bp::isolate
