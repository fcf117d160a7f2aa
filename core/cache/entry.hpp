// One file of a cache: a header with the format's version, the key and a checksum, then the blob.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "cache/digest.hpp"

namespace bp {

/// Nothing if there is no such file. Throws, with the reason, for anything but a whole entry with
/// this key.
std::optional<Bytes> read_entry(const std::string& path, const Digest& key);
/// Makes the folder if need be, and replaces the file in one step, so writers may race.
void write_entry(const std::string& path, const Digest& key, std::string_view blob);

}  // namespace bp
