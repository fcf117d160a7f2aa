// A device's declarations as text: a table for people, and a file to plan against elsewhere.
#pragma once

#include <filesystem>

#include "abi/target.hpp"

namespace bp {

std::string ops_table(const Target& target);
std::string target_json(const Target& target);

/// Both throw an Error that names what is wrong with the text.
Target parse_target(std::string_view text);
Target read_target(const std::filesystem::path& path);

}  // namespace bp
