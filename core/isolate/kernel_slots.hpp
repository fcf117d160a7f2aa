// The proxy's slots that take a bp_call.
#pragma once

#include <backplane/plugin.h>

namespace bp::isolate {

/// Stands for the child's kernel of that number. One that was proposed is only in the process of
/// that generation. A row's has generation 0, and is in all.
bp_kernel remote_kernel(uint64_t generation, uint32_t number, uint64_t slots);

bp_status remote_infer(const bp_call* call);
bp_status remote_group(const bp_call* call);
bp_status remote_claim(const bp_call* call);

}  // namespace bp::isolate
