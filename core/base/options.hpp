// Settings, as text keys and values.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace bp {

using Options = std::map<std::string, std::string, std::less<>>;

/// An option's value, or `absent`.
std::string option_text(const Options& options, std::string_view key, std::string_view absent = "");
/// Reads on/off, true/false, yes/no or 1/0, and throws for anything else.
bool option_flag(const Options& options, std::string_view key, bool absent);

/// The keys that a plan or program may override: device, strict, precision, weigh, pin.NODE.
bool is_plan_option(std::string_view key);
/// Throws for a key that is not a plan option, naming the nearest one, and for a bad value.
void check_plan_options(const Options& options);

}  // namespace bp
