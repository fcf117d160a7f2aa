// The files and folders that the commands make. Failures are exceptions.
#pragma once

#include <filesystem>
#include <string>

namespace backplane::cli {

/// Replaces the file in one step, so that a failure leaves the earlier one whole. A pipe, a device
/// or a descriptor such as /dev/stdout is written as it is.
void write_file(const std::filesystem::path& path, const std::string& text);
/// Throws unless `write_file` could start. Changes no file.
void require_writable(const std::filesystem::path& path);
/// Makes a folder and its parents.
void make_folder(const std::filesystem::path& path);

}  // namespace backplane::cli
