// The options `memory_limit` and `memory_limit.DEVICE`.
#pragma once

#include <cstdint>
#include <vector>

#include "base/options.hpp"

namespace bp {

constexpr std::string_view kMemoryLimit = "memory_limit";
/// The device whose cap is that of host memory.
constexpr std::string_view kHostDevice = "cpu:0";

bool is_memory_option(std::string_view key);
/// Throws for a bad size, and for two keys that name one device.
void check_memory_options(const Options& options);
/// The devices that have a cap of their own, as "plugin:number".
std::vector<std::string> capped_devices(const Options& options);
/// The cap on a device that has memory of its own, in bytes.
std::optional<uint64_t> device_memory_limit(const Options& options, std::string_view device);
/// The cap on host memory, to which the size for all devices does not apply.
std::optional<uint64_t> host_memory_limit(const Options& options);

}  // namespace bp
