#include "base/memory_options.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace bp {
namespace {

/// Empty for the key that is for all devices.
std::string device_of(std::string_view key) {
  if (key == kMemoryLimit) return {};
  const std::string_view name = key.substr(kMemoryLimit.size() + 1);
  const size_t colon = name.find(':');
  const std::optional<size_t> number =
      colon == std::string::npos ? 0 : parse_count(name.substr(colon + 1));
  if (name.empty() || colon == 0 || !number) {
    fail(BP_INVALID, "the option ", quote(key), " must end in a device's name, such as ",
         kMemoryLimit, ".acme:1");
  }
  return concat(name.substr(0, colon), ":", *number);
}

uint64_t size_of(const Options::value_type& option) {
  const std::optional<size_t> bytes = parse_count(option.second);
  if (bytes) return *bytes;
  fail(BP_INVALID, "the option ", quote(option.first), " must be a whole number of bytes, not ",
       quote(option.second));
}

std::optional<uint64_t> find_limit(const Options& options, std::string_view device) {
  for (auto option = options.lower_bound(kMemoryLimit);
       option != options.end() && option->first.starts_with(kMemoryLimit); ++option) {
    if (is_memory_option(option->first) && device_of(option->first) == device)
      return size_of(*option);
  }
  return std::nullopt;
}

}  // namespace

bool is_memory_option(std::string_view key) { return key.substr(0, key.find('.')) == kMemoryLimit; }

void check_memory_options(const Options& options) {
  for (const auto& option : options) {
    if (is_memory_option(option.first)) size_of(option);
  }
  std::vector<std::string> devices = capped_devices(options);
  std::ranges::sort(devices);
  if (const auto twice = std::ranges::adjacent_find(devices); twice != devices.end())
    fail(BP_INVALID, kMemoryLimit, " is given twice for ", printable(*twice));
}

std::vector<std::string> capped_devices(const Options& options) {
  std::vector<std::string> devices;
  for (const auto& [key, value] : options) {
    if (is_memory_option(key) && key != kMemoryLimit) devices.push_back(device_of(key));
  }
  return devices;
}

std::optional<uint64_t> device_memory_limit(const Options& options, std::string_view device) {
  const std::optional<uint64_t> own = find_limit(options, device);
  return own ? own : find_limit(options, "");
}

std::optional<uint64_t> host_memory_limit(const Options& options) {
  return find_limit(options, kHostDevice);
}

}  // namespace bp
