// Settings, as text keys and values.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

namespace bp {

using Options = std::map<std::string, std::string, std::less<>>;

/// The keys that pin a node start with this.
constexpr std::string_view kPinPrefix = "pin.";

/// An option's value, or `absent`.
std::string option_text(const Options& options, std::string_view key, std::string_view absent = "");
/// Reads on/off, true/false, yes/no or 1/0, and throws for anything else.
bool option_flag(const Options& options, std::string_view key, bool absent);
/// Reads a whole number up to `most`, and throws for anything else.
size_t option_count(const Options& options, std::string_view key, size_t absent, size_t most);
/// The value's place among `choices`. Throws if it is none of them.
size_t option_choice(const Options& options, std::string_view key,
                     std::initializer_list<std::string_view> choices, size_t absent);
/// Nothing unless the text is all decimal digits, and fits.
std::optional<size_t> parse_count(std::string_view text);

/// Whether a plan or program may override the key, as it may `device` and `pin.NODE`.
bool is_plan_option(std::string_view key);
/// Throws for a key that is not a plan option, naming the nearest one, and for a bad value.
void check_plan_options(const Options& options);
/// The same for a runtime, which also takes its own keys and those of its plugins.
void check_runtime_options(const Options& options, std::span<const std::string> plugin_keys);
/// Adds the options in BACKPLANE_OPTIONS that `options` lacks.
Options with_environment(Options options);

}  // namespace bp
