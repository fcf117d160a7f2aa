// What every C entry point does: check its arguments, and turn exceptions into statuses.
#pragma once

#include <backplane/backplane.h>

#include "base/error.hpp"
#include "base/options.hpp"

namespace bp {

/// In a catch block: keeps the exception's message for bp_last_error, and returns its status.
bp_status current_status() noexcept;

template <class Body>
bp_status guard(const Body& body) noexcept {
  try {
    body();
    return BP_OK;
  } catch (...) {
    return current_status();
  }
}

/// The argument, unless it is null.
template <class T>
T& required(T* pointer, const char* argument) {
  if (pointer == nullptr) fail(BP_INVALID, "the argument '", argument, "' is NULL");
  return *pointer;
}

/// An array argument, which may be null only if it is empty.
template <class T>
std::span<T> required(T* pointer, size_t count, const char* argument) {
  if (count > 0) required(pointer, argument);
  return {pointer, count};
}

/// Fills as much of the caller's sized struct as it has room for.
template <class Struct>
void fill_sized(Struct* to, Struct from) {
  from.size = required(to, "result").size;
  if (from.size <= sizeof from.size) fail(BP_INVALID, "set the result's `size` before the call");
  __builtin_memcpy(to, &from, from.size < sizeof from ? from.size : sizeof from);
}

Options to_options(const bp_option* options, size_t count);
/// A copy for bp_text_release.
char* to_text(const std::string& text);

}  // namespace bp
