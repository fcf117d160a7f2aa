// Telling apart two builds of a library that has been loaded.
#pragma once

#include <string_view>
#include <vector>

namespace bp {

/// Bytes that change when the library with this address is built from other code, and not when it
/// is moved: its linker's build id, or without one, its read-only segments. They are in the
/// library's own memory. Empty if no library has the address.
std::vector<std::string_view> build_id(const void* address);

}  // namespace bp
