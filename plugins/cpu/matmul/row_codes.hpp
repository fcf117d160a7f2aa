// The left operand of RowQuantizedMatMul: u8 codes, with a scale and a zero point for each row.
#pragma once

#include "matmul/gemm.hpp"

namespace backplane::cpu {

/// The scratch memory that quantize_rows needs.
size_t row_codes_bytes(const Matrix& a, Arithmetic arithmetic);

/// Brings dense f32 rows into an integer arithmetic. One that is not finite gets NaN as its scale.
Rows quantize_rows(const Machine& machine, const Matrix& a, Arithmetic arithmetic, void* scratch);

}  // namespace backplane::cpu
