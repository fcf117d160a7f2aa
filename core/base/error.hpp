// The exception that the core throws inside itself. The C boundary turns it into a status.
#pragma once

#include <backplane/plugin.h>

#include <stdexcept>
#include <string>

#include "output/text.hpp"

namespace bp {

class Error : public std::runtime_error {
 public:
  Error(bp_status status, const std::string& message) : runtime_error(message), status_(status) {}
  bp_status status() const { return status_; }

 private:
  bp_status status_;
};

/// Throws an Error whose message is the parts, concatenated.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(bp_status status, const Parts&... parts) {
  throw Error(status, concat(parts...));
}

}  // namespace bp
