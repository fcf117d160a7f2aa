#include "api/boundary.hpp"

#include <cstring>
#include <new>

#include "api/per_thread.hpp"

namespace bp {
namespace {

thread_local const char* last_error = "";

bp_status keep(bp_status status, const char* message) noexcept {
  last_error = "out of host memory";
  try {
    if (auto* kept = per_thread<std::string>()) last_error = kept->assign(message).c_str();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `last_error` says so.
  }
  return status;
}

}  // namespace

bp_status current_status() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return keep(BP_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return keep(BP_FAILED, error.what());
  } catch (...) {
    return keep(BP_FAILED, "an exception of unknown type");
  }
}

Options to_options(const bp_option* options, size_t count) {
  Options result;
  for (const bp_option& option : required(options, count, "options")) {
    result[&required(option.key, "key")] = &required(option.value, "value");
  }
  return result;
}

char* to_text(const std::string& text) {
  char* copy = new char[text.size() + 1];
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return copy;
}

}  // namespace bp

const char* bp_version(void) { return BACKPLANE_VERSION; }

const char* bp_last_error(void) { return bp::last_error; }

// NOLINTNEXTLINE(readability-non-const-parameter): the caller gives the text up.
void bp_text_release(char* text) { delete[] text; }
