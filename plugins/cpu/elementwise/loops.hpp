// The inner loops of the elementwise ops.
#pragma once

#include <array>
#include <string_view>

#include "base/activation.hpp"

namespace backplane::cpu {

/// One call of a loop: adjacent elements of a result, which may lie on an input of the same width
/// that varies.
struct LoopArgs {
  std::array<const void*, 3> inputs{};
  std::array<size_t, 3> steps{};  ///< 1, or 0 for an input that has one value for all.
  void* output = nullptr;
  size_t count = 0;
  Activation parameters;
};

using Loop = void (*)(const LoopArgs&);

/// Stands in for a zero point that is left out.
inline constexpr int64_t kNoZeroPoint = 0;

/// A loop on f32 vectors, or null. `op` is ONNX's name, "Activation" for LoopArgs::parameters, or
/// "Table" for bytes and a CodeTable.
Loop vector_loop(const Machine& machine, std::string_view op, DType from = DType::f32,
                 DType to = DType::f32);

/// A loop for integers, bools and comparisons, or null. Neither dtype is f16 or bf16, except that
/// Where takes any. `from` is the dtype of the op's T. "Remainder" is Mod with `fmod`.
Loop scalar_loop(std::string_view op, DType from, DType to);

/// Copies between f32 and one of f32, f16 and bf16, or from u8, i8 or i32 to f32.
void convert(const Machine& machine, const void* from, DType from_dtype, void* to, DType to_dtype,
             size_t count);

}  // namespace backplane::cpu
