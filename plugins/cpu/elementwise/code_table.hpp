// Any function from one 8-bit code to another, as a table.
#pragma once

#include "elementwise/loops.hpp"

namespace backplane::cpu {

struct CodeTable {
  using Bytes = std::array<uint8_t, 256>;

  /// The bytes in order, for a function to be applied to.
  static Bytes every_code();
  /// `results` has what each of those becomes.
  CodeTable(const Machine& machine, const Bytes& results);
  /// Dequantises and quantises again. Both must be `per_tensor`.
  static CodeTable between(const bp::Call& call, const Quantized& from, const Quantized& to);

  /// On the calling thread. `y` may be `x`.
  void apply(const void* x, void* y, size_t count) const;
  void apply_in_parallel(const Machine& machine, const void* x, void* y, size_t count) const;

  Bytes codes;
  /// In rows of 16, each less the row before it by exclusive or. Rows 0 and 8 are as they were.
  Bytes differences{};
  bool is_identity;
  Loop loop;
};

}  // namespace backplane::cpu
