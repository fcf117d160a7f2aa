// Numbers for the symbols of dimensions, in order to estimate sizes.
#pragma once

#include <map>

#include "graph/dim.hpp"

namespace bp {

class DimValues {
 public:
  /// Has no effect unless the dimension is a lone symbol.
  void set(const Dim& dim, int64_t value);
  /// Takes each symbol that has no number as `guess`, within its bounds, and then sets `guessed`.
  double evaluate(const Dim& dim, double guess, bool& guessed) const;

 private:
  std::map<uint64_t, int64_t> values_;
};

}  // namespace bp
