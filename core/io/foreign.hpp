// Recognising the files that people pass by mistake.
#pragma once

#include <string_view>

namespace bp {

bool is_lfs_pointer(std::string_view file);
/// What a file that failed to parse really is, and what to do about it; empty if that is unknown.
std::string_view describe_foreign(std::string_view file);

}  // namespace bp
