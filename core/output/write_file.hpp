// Writing a file so that a failure leaves the earlier one whole. Failures are std::system_error.
#pragma once

#include <string>
#include <string_view>

namespace bp {

/// Replaces a file with `header` followed by `body`. A pipe, a device or a descriptor such as
/// /dev/stdout is written as it is.
void write_file(const std::string& path, std::string_view header, std::string_view body = {});
/// Throws unless `write_file` could start. Changes no file.
void require_writable(const std::string& path);

}  // namespace bp
