// The core's side of the extension in control.h.
#pragma once

#include <backplane/control.h>

namespace bp {

const bp_control_services* control_services();

}  // namespace bp
