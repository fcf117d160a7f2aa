#include "base/dim_options.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace bp {
namespace {

/// A program keeps a plan, with its packed weights, for each.
constexpr size_t kMostCombinations = 64;
constexpr size_t kLargestSize = INT32_MAX;

[[noreturn]] void bad_sizes(const std::string& key, const std::string& value) {
  fail(BP_INVALID, "the option ", quote(key), " must be a size from 0 to ", kLargestSize,
       ", or a list such as 1,8,32, not ", quote(value));
}

}  // namespace

std::vector<DimOption> read_dim_options(const Options& options) {
  std::vector<DimOption> dims;
  size_t combinations = 1;
  for (const auto& [key, value] : options) {
    if (!key.starts_with(kDimPrefix)) continue;
    const std::vector<std::string> items = split(value, ',');
    if (std::ssize(items) != std::ranges::count(value, ',') + 1) bad_sizes(key, value);
    std::vector<int64_t> sizes;
    for (const std::string& item : items) {
      const std::optional<size_t> size = parse_count(item);
      if (!size || *size > kLargestSize) bad_sizes(key, value);
      if (std::ranges::count(sizes, static_cast<int64_t>(*size)) == 0) sizes.push_back(*size);
      if (combinations * sizes.size() <= kMostCombinations) continue;
      fail(BP_INVALID, "with ", quote(key), ", the options dim.NAME offer more than ",
           kMostCombinations, " combinations of sizes; offer fewer, or leave a dimension free");
    }
    combinations *= sizes.size();
    dims.push_back({key.substr(kDimPrefix.size()), std::move(sizes)});
  }
  return dims;
}

}  // namespace bp
