// The slow graph compiler that sim pretends to have.
#pragma once

#include "settings.hpp"

namespace sim {

/// Its output is a description of its input, so it can tell when a cache gives it another's.
class Compiler {
 public:
  /// In `prepare`, where the weights can be read.
  explicit Compiler(const bp::Call& call);
  /// In `specialize`.
  void compile(const bp::Call& call, uint64_t milliseconds) const;

 private:
  std::string weights_;
};

}  // namespace sim
