// What every fuzzer does with its input, and with the constants that come of it.
#pragma once

#include <cstdlib>

#include "base/error.hpp"
#include "graph/constant.hpp"

/// A tiny file may describe a huge sparse tensor, which a fuzzer has no use for.
constexpr size_t kLargestLoad = size_t{1} << 20U;

/// Reads both ends of a constant, so that the sanitizers see a block that is short or misaligned.
inline void touch(const bp::Constant& constant) {
  const size_t size = bp::byte_count(constant.dtype, constant.shape);
  if (size > kLargestLoad) return;
  const bp::Bytes bytes = constant.load();
  const size_t width = (bp::bits(constant.dtype) + 7) / 8;
  if (bytes.size != size || reinterpret_cast<uintptr_t>(bytes.data) % width != 0) std::abort();
  const auto* data = static_cast<const volatile char*>(bytes.data);
  if (size > 0) static_cast<void>(data[0] + data[size - 1]);
}
