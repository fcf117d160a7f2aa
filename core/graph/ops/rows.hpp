// The rows from which the op table is built: one list for each family of ops.
#pragma once

#include <span>

#include "graph/inference.hpp"
#include "graph/irregular.hpp"
#include "graph/op_table.hpp"

/// The attributes of a sliding window, to start a row's list with.
#define BP_WINDOW \
  "auto_pad:string=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations:ints pads:ints strides:ints "

namespace bp::ops {

constexpr std::string_view kVariables = "TUVW";

struct Row {
  /// One or more ops that differ only in name.
  const char* names;
  /// "X:T axes:i64!? -> Y:T; T=float|i32". After its name, an operand has a type variable (T, U,
  /// V, W) or a set of dtypes, and then any of: ? optional, * variadic, ! shape input, ~ metadata
  /// only. Sets join dtypes, and the groups that rows.cpp names, with |.
  const char* signature;
  /// "axis:int=1 to:int! perm:ints mode:string=fast|exact". After the kind, = gives the default and
  /// ! makes it required. A string's choices follow either, and the first is the default.
  const char* attributes;
  uint32_t flags;
  void (*infer)(Inference&);
};

/// Removes from `text`, and returns, what comes before the separator.
std::string_view take(std::string_view& text, std::string_view separator);
/// Whether a list that spaces separate has the word.
bool has_word(std::string_view list, std::string_view word);
/// A set, such as "float|i32".
bp_dtypes parse_dtypes(std::string_view text);

std::span<const Row> attention_rows();
std::span<const Row> control_rows();
std::span<const Row> elementwise_rows();
std::span<const Row> generator_rows();
std::span<const Row> indexing_rows();
std::span<const Row> matrix_rows();
std::span<const Row> movement_rows();
std::span<const Row> normalization_rows();
std::span<const Row> quantization_rows();
std::span<const Row> recurrent_rows();
std::span<const Row> reduction_rows();
std::span<const Row> sampling_rows();
std::span<const Row> signal_rows();
std::span<const Row> view_rows();
std::span<const Row> window_rows();

/// Rules, and parts of rules, that several families share.
void same_shape(Inference& in);
/// As an i64 kernel computes them.
Dim wrapping_sum(const Dim& a, const Dim& b);
Dim wrapping_product(const Dim& a, const Dim& b);
/// The shape of NumPy's matmul.
Dims matmul_shape(Inference& in, const Dims& a, const Dims& b);
/// Sets output 0 of a convolution of input 0. `bias` may be an input that the node lacks.
void convolve(Inference& in, size_t weights, size_t bias);

}  // namespace bp::ops
