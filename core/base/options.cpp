#include "base/options.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "base/dim_options.hpp"
#include "base/error.hpp"
#include "base/memory_options.hpp"
#include "base/thread_pool.hpp"

namespace bp {
namespace {

constexpr auto kPlanKeys =
    std::to_array<std::string_view>({"device", "strict", "precision", "weigh", "rewrite", "guard",
                                     "last_only", "cache", "padding", "threads", "seed"});
constexpr auto kRuntimeKeys =
    std::to_array<std::string_view>({"plugin", "log", "per_rank", "isolate", "isolate_timeout"});

template <class Keys>
bool has(const Keys& keys, std::string_view key) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

std::vector<std::string> plan_keys() {
  std::vector<std::string> keys(kPlanKeys.begin(), kPlanKeys.end());
  keys.push_back(concat(kPinPrefix, "NODE"));
  keys.push_back(concat(kDimPrefix, "NAME"));
  return keys;
}

[[noreturn]] void unknown_key(std::string_view key, std::span<const std::string> known) {
  fail(BP_INVALID, "unknown option ", quote(key), "; the nearest is ", quote(nearest(key, known)));
}

[[noreturn]] void bad_value(const Options::value_type& option, std::string_view wanted) {
  fail(BP_INVALID, "the option ", quote(option.first), " must be ", wanted, ", not ",
       quote(option.second));
}

void check_plan_values(const Options& options) {
  option_flag(options, "strict", false);
  option_flag(options, "weigh", true);
  option_flag(options, "rewrite", true);
  option_flag(options, "guard", false);
  option_choice(options, "precision", {"exact", "bf16", "f16", "tf32", "int8"}, 0);
  option_choice(options, "padding", {"compute", "skip"}, 0);
  option_count(options, "threads", 0, ThreadPool::kMaxWorkers);
  option_count(options, "seed", 0, SIZE_MAX);
  read_dim_options(options);
  for (const auto& option : options) {
    const bool names_devices = option.first == "device" || option.first.starts_with(kPinPrefix);
    if (names_devices && split(option.second, ',').empty()) bad_value(option, "a device's name");
  }
}

}  // namespace

std::string option_text(const Options& options, std::string_view key, std::string_view absent) {
  const auto found = options.find(key);
  return found == options.end() ? std::string(absent) : found->second;
}

bool option_flag(const Options& options, std::string_view key, bool absent) {
  static constexpr std::array<std::string_view, 4> kOn = {"on", "true", "yes", "1"};
  static constexpr std::array<std::string_view, 4> kOff = {"off", "false", "no", "0"};
  const auto found = options.find(key);
  if (found == options.end()) return absent;
  if (!has(kOn, found->second) && !has(kOff, found->second)) bad_value(*found, "on or off");
  return has(kOn, found->second);
}

size_t option_count(const Options& options, std::string_view key, size_t absent, size_t most) {
  const auto found = options.find(key);
  if (found == options.end()) return absent;
  const std::optional<size_t> count = parse_count(found->second);
  if (!count || *count > most) bad_value(*found, concat("a whole number from 0 to ", most));
  return *count;
}

size_t option_choice(const Options& options, std::string_view key,
                     std::initializer_list<std::string_view> choices, size_t absent) {
  const auto found = options.find(key);
  if (found == options.end()) return absent;
  const auto* choice = std::find(choices.begin(), choices.end(), found->second);
  if (choice == choices.end()) {
    bad_value(*found, "one of " + join(std::vector<std::string>(choices.begin(), choices.end())));
  }
  return choice - choices.begin();
}

std::optional<size_t> parse_count(std::string_view text) {
  size_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return count;
}

bool is_plan_option(std::string_view key) {
  const auto extends = [&](std::string_view prefix) {
    return key.starts_with(prefix) && key != prefix;
  };
  return has(kPlanKeys, key) || extends(kPinPrefix) || extends(kDimPrefix);
}

void check_plan_options(const Options& options) {
  for (const auto& [key, value] : options) {
    if (is_plan_option(key)) continue;
    if (has(kRuntimeKeys, key) || is_memory_option(key)) {
      fail(BP_INVALID, "the option ", quote(key), " can only be set when the runtime is created");
    }
    unknown_key(key, plan_keys());
  }
  check_plan_values(options);
}

void check_runtime_options(const Options& options, std::span<const std::string> plugin_keys) {
  std::vector<std::string> known = plan_keys();
  for (const std::string_view key : kRuntimeKeys) known.emplace_back(key);
  known.emplace_back(kMemoryLimit);
  for (const std::string& key : plugin_keys) known.push_back(key);
  for (const auto& [key, value] : options) {
    if (!is_plan_option(key) && !is_memory_option(key) && !has(known, key)) unknown_key(key, known);
  }
  check_memory_options(options);
  check_plan_values(options);
}

Options with_environment(Options options) {
  const char* text = secure_getenv("BACKPLANE_OPTIONS");
  Options inherited;
  for (const std::string& setting : split(text == nullptr ? "" : text, ';')) {
    const size_t equals = setting.find('=');
    if (equals == std::string::npos || equals == 0) {
      fail(BP_INVALID, "BACKPLANE_OPTIONS has ", quote(setting), ", which is not KEY=VALUE");
    }
    inherited[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  options.merge(inherited);
  return options;
}

}  // namespace bp
