// The tables of cases. script.hpp gives their notation. In them, OP stands for each op of the
// family, and T, U, V and W for each combination of dtypes that the plugin declares for it.
#pragma once

#include <initializer_list>
#include <vector>

#include "tooling/elements.hpp"

namespace backplane::conformance {

enum class Accuracy {
  exact,        ///< Copies, comparisons and selections.
  rounded,      ///< One arithmetic operation.
  approximate,  ///< An elementary function, or a short formula.
  summed,       ///< Sums whose order is the kernel's choice.
  requantized,  ///< Like `summed`, and integers may be one step off.
  quantized,    ///< Codes that may be a step off for each QuantizeLinear, though not most of them.
  byte_inputs,  ///< Sums whose factors may first be rounded to 8 bits, block by block.
  chained,      ///< Several ops in a row, whose errors may grow on the way.
};

/// The dtypes of T, U, V and W.
using Binding = std::vector<DType>;

inline bool always(const Binding& /*dtypes*/) { return true; }
/// T has NaN and the infinities.
inline bool floats(const Binding& dtypes) {
  const DType t = dtypes[0];
  return t == DType::f32 || t == DType::f64 || t == DType::f16 || t == DType::bf16;
}
inline bool integers(const Binding& dtypes) { return !is_float(dtypes[0]); }
inline bool only_f32(const Binding& dtypes) { return dtypes[0] == DType::f32; }
inline bool signed_integers(const Binding& dtypes) {
  return integers(dtypes) && lowest(dtypes[0]) < 0;
}
/// T holds integers that neither i32 nor f32 does.
inline bool long_integers(const Binding& dtypes) {
  return dtypes[0] == DType::i64 || dtypes[0] == DType::u64;
}

struct Row {
  /// Unique for the op. Those that start with "large", "huge" or "rank" run for only a few
  /// dtypes. In those that start with "carried", each output X is the next run's input past_X, if
  /// there is one.
  const char* name;
  const char* script;
  bool (*applies)(const Binding&) = always;
  size_t terms = 64;  ///< No sum is longer.
};

/// An op may be in several families. Its first row is also run on queues and from several threads.
struct Family {
  const char* ops;  ///< Separated by spaces.
  Accuracy accuracy;
  std::initializer_list<Row> rows;
};

using Families = std::initializer_list<Family>;

extern const Families kElementwise;
extern const Families kMovement;
extern const Families kReductions;
extern const Families kProducts;
extern const Families kSpatial;
extern const Families kFusions;
extern const Families kExtents;

}  // namespace backplane::conformance
