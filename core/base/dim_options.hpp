// The options `dim.NAME`, which fix a model's named input dimensions.
#pragma once

#include <cstdint>
#include <vector>

#include "base/options.hpp"

namespace bp {

constexpr std::string_view kDimPrefix = "dim.";

struct DimOption {
  std::string name;
  std::vector<int64_t> sizes;  ///< As given, each once. Never empty.
};

/// Throws for a bad value, and for too many combinations of sizes.
std::vector<DimOption> read_dim_options(const Options& options);

}  // namespace bp
