// Ops that take each position alone: arithmetic, activations, comparisons and casts.
#include "family.hpp"

namespace backplane::conformance {
namespace {

constexpr std::initializer_list<Row> kUnary = {
    {"shapes", "OP(T[N,7])"},      {"scalar", "OP(T[])"},     {"empty", "OP(T[2,0,3])"},
    {"odd", "OP(T[3,1,43]~-6:6)"}, {"large", "OP(T[70001])"},
};

constexpr std::initializer_list<Row> kUnaryPositive = {
    {"shapes", "OP(T[N,7]~1:9)"},    {"scalar", "OP(T[]~1:9)"},       {"empty", "OP(T[2,0,3])"},
    {"odd", "OP(T[3,1,43]~0.01:2)"}, {"large", "OP(T[70001]~1:100)"},
};

// The second operand is never zero, so that these serve division too.
constexpr std::initializer_list<Row> kBinary = {
    {"shapes", "OP(T[N,7], T[N,7]~1:5)"},
    {"scalars", "OP(T[], T[]~1:5)"},
    {"scalar-left", "OP(T[], T[3,11]~1:5)"},
    {"scalar-constant", "OP(T[3,11], const T[]~2:5)"},
    {"row-constant", "OP(T[B,N,19], const T[19]~1:5)"},
    {"column", "OP(T[5,19], T[5,1]~1:5)"},
    {"channels", "OP(const T[3,1,1], T[2,3,5,7]~1:5)"},
    {"both-broadcast", "OP(T[2,1,3,1,5], T[4,1,2,1]~1:5)"},
    {"same-operand", "x = T[37]~1:5; OP(x, x)"},
    {"empty", "OP(T[0,3], T[1,3]~1:5)"},
    {"large", "OP(T[257,263], T[263]~1:5)"},
};

bool float_to_float(const Binding& dtypes) { return floats(dtypes) && floats({dtypes[1]}); }
bool signed_target(const Binding& dtypes) { return lowest(dtypes[1]) <= -100; }
bool roomy_target(const Binding& dtypes) { return highest(dtypes[1]) >= 127; }
bool float_to_integer(const Binding& dtypes) {
  return floats(dtypes) && signed_integers({dtypes[1]});
}
bool to_bool(const Binding& dtypes) { return dtypes[1] == DType::boolean; }
bool long_to_wide(const Binding& dtypes) {
  return long_integers(dtypes) && (long_integers({dtypes[1]}) || dtypes[1] == DType::f64);
}
bool same_width(const Binding& dtypes) {
  const auto bits = [&](int i) { return bp_dtype_bits(static_cast<bp_dtype>(dtypes[i])); };
  return bits(0) == bits(1) && !to_bool(dtypes);
}

}  // namespace

const Families kElementwise = {
    {"Abs Neg Relu Sign Ceil Floor Round Not BitwiseNot IsNaN IsInf ThresholdedRelu Clip",
     Accuracy::exact, kUnary},
    {"Exp Expm1 Sin Cos Sinh Cosh Tanh Atan Asinh Erf Sigmoid Softplus Softsign Gelu Elu Selu Celu "
     "LeakyRelu HardSigmoid HardSwish Mish Swish Shrink",
     Accuracy::approximate, kUnary},
    {"Sqrt Reciprocal", Accuracy::rounded, kUnaryPositive},
    {"Log Log1p Acosh", Accuracy::approximate, kUnaryPositive},
    {"Asin Acos Atanh Tan",
     Accuracy::approximate,
     {{"shapes", "OP(T[N,7]~-0.95:0.95)"},
      {"empty", "OP(T[0])"},
      {"large", "OP(T[70001]~-0.95:0.95)"}}},
    {"Abs Neg Relu Ceil Floor Round IsNaN IsInf",
     Accuracy::exact,
     {{"nonfinite", "OP(T[35]={nan,inf,-inf,0,-0,60000,-60000})", floats}}},
    {"Exp Expm1 Log Log1p Sqrt Reciprocal Sinh Cosh Tanh Atan Asinh Acosh Asin Acos Atanh Erf "
     "Sigmoid Softplus "
     "Elu Selu Celu LeakyRelu",
     Accuracy::approximate,
     {{"nonfinite", "OP(T[45]={nan,inf,-inf,0,-1,1,1000,-1000,-20})", floats}}},
    // The formulas of these give NaN at an infinity, where their limits are numbers.
    {"Gelu Swish Mish HardSwish HardSigmoid Softsign Sin Cos",
     Accuracy::approximate,
     {{"extreme", "OP(T[35]={nan,0,-0,20,-20,1000,-1000})", floats}}},
    // The middle node may be given its input's memory. The model's inputs and outputs never are.
    {"Abs Neg Relu Not Floor", Accuracy::exact, {{"in-place", "OP(T[N,37]); OP($); OP($)"}}},
    {"Sigmoid Tanh Erf Gelu LeakyRelu HardSwish HardSigmoid Swish Elu Sin Cos",
     Accuracy::approximate,
     {{"in-place", "OP(T[N,37]); OP($); OP($)"}}},
    {"Sqrt Reciprocal Log1p",
     Accuracy::approximate,
     {{"in-place", "OP(T[N,37]~1:9); OP($); OP($)"}}},
    {"Round Ceil Floor",
     Accuracy::exact,
     {{"halves", "OP(T[8]={0.5,1.5,2.5,-0.5,-1.5,-2.5,3,-3})"}}},
    {"Abs Neg Relu Sign", Accuracy::exact, {{"long", "OP(T[9]~-1e15:1e15)", long_integers}}},
    {"Elu Celu LeakyRelu ThresholdedRelu Swish HardSigmoid Selu",
     Accuracy::approximate,
     {{"alpha", "OP(T[67]) alpha=0.375"}, {"alpha-above-one", "OP(T[67]) alpha=1.5"}}},
    {"HardSigmoid", Accuracy::approximate, {{"beta", "OP(T[67]~-6:6) alpha=0.25 beta=0.625"}}},
    {"Selu", Accuracy::approximate, {{"gamma", "OP(T[67]) gamma=2.0"}}},
    {"Shrink", Accuracy::approximate, {{"bias", "OP(T[67]) bias=1.0 lambd=1.5"}}},
    {"Gelu",
     Accuracy::approximate,
     {{"tanh", "OP(T[67]~-6:6) approximate=tanh"},
      {"tanh-extreme", "OP(T[5]={nan,20,-20,1000,-1000}) approximate=tanh"}}},
    {"IsInf",
     Accuracy::exact,
     {{"positive", "OP(T[4]={inf,-inf,nan,1}) detect_negative=0"},
      {"negative", "OP(T[4]={inf,-inf,nan,1}) detect_positive=0"}}},
    {"Clip",
     Accuracy::exact,
     {{"constant-bounds", "OP(T[N,37]~-9:9, const T[]={0}, const T[]={6})"},
      {"variable-bounds", "OP(T[37]~-9:9, T[]={1}, T[]={3})"},
      {"in-place", "OP(T[N,37]~-9:9, T[]={1}); OP($, _, T[]={7}); OP($, T[]={2})"},
      {"min-only", "OP(T[37], const T[]={1})"},
      {"max-only", "OP(T[37], _, T[]={1})"},
      {"crossed-bounds", "OP(T[37], const T[]={2}, const T[]={1})"},
      {"nonfinite", "OP(T[20]={nan,inf,-inf,1}, const T[]={0}, const T[]={6})", floats}}},

    {"Add Sub Mul Div Sum Mean", Accuracy::rounded, kBinary},
    {"Max Min Equal Less LessOrEqual Greater GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor",
     Accuracy::exact, kBinary},
    {"Add Sub Mul Div",
     Accuracy::rounded,
     {{"nonfinite", "OP(T[6,1]={nan,inf,-inf,0,1,-2}, T[6]={nan,inf,-inf,0,1,-2})", floats},
      {"negative", "OP(T[37]~-99:99, T[37]={-1})", signed_integers},
      {"long", "OP(T[9]~1e14:1e15, T[9]~1:9)", long_integers}}},
    {"Add Sub Mul Div Max Min",
     Accuracy::summed,
     {{"in-place-left", "OP(T[N,37], T[37]~1:3); OP($, T[N,37]~1:3); OP($, T[]={2})"},
      {"in-place-right", "OP(T[N,37]~4:6, T[37]~1:3); OP(T[N,37], $); OP($, T[]={2})"}}},
    {"Max Min Equal Less LessOrEqual Greater GreaterOrEqual",
     Accuracy::exact,
     {{"ties", "OP(T[3,1]={0,1,2}, T[3]={0,1,2})"},
      {"nonfinite", "OP(T[5,1]={nan,inf,-inf,0,1}, T[5]={nan,inf,-inf,-0,1})", floats},
      {"long", "OP(T[2,1]={1e15,1000000000000001}, T[2]={1e15,1000000000000001})", long_integers}}},
    {"Sum Mean Max Min", Accuracy::summed, {{"three", "OP(T[2,1,5], T[3,1], const T[5])"}}},
    {"And Or Xor",
     Accuracy::exact,
     {{"shapes", "OP(bool[N,7], bool[N,7])"},
      {"broadcast", "OP(bool[2,1,9], const bool[5,1])"},
      {"empty", "OP(bool[0,3], bool[3])"},
      {"large", "OP(bool[257,263], bool[263])"}}},
    {"Mod",
     Accuracy::exact,
     {{"truncated", "OP(T[N,7], T[7]~1:5) fmod=1"},
      {"floored", "OP(T[5,7], T[7]~1:5)", integers},
      {"negative-divisor", "OP(T[5,7], T[7]~-5:-1)", signed_integers}}},
    {"BitShift",
     Accuracy::exact,
     {{"left", "OP(T[N,7]~0:7, T[7]~0:4) direction=LEFT"},
      {"right", "OP(T[5,7]~0:100, T[5,1]~0:6) direction=RIGHT"}}},
    {"Pow",
     Accuracy::approximate,
     {{"shapes", "OP(T[N,7]~0.5:4, U[N,7]~0:3)", floats},
      {"whole", "OP(T[5,7]~-3:3, U[7]={0,1,2,3})"},
      {"square", "OP(T[5,19], const U[]={2})"},
      {"cube", "OP(T[5,19], const U[1]={3})"},
      {"root", "OP(T[5,19]~0:9, const U[]={0.5})", floats},
      {"nonfinite", "OP(T[6,1]={nan,inf,0,1,-1,-2}, U[6]={nan,inf,0,0.5,-1,3})", float_to_float},
      {"empty", "OP(T[0,3], U[3])"},
      {"large", "OP(T[70001]~0.5:4, U[]={2})", floats}}},
    {"PRelu",
     Accuracy::rounded,
     {{"channels", "OP(T[B,3,N,4], const T[3,1,1])"},
      {"scalar", "OP(T[37], T[1])"},
      {"full", "OP(T[5,7], T[5,7])"}}},
    {"SwiGLU GeGLU", Accuracy::approximate, {{"shapes", "OP(T[N,19], T[N,19])"}}},
    {"Where",
     Accuracy::exact,
     {{"shapes", "OP(bool[N,7], T[N,7], T[N,7])"},
      {"mask", "OP(bool[2,1,1,9], T[2,3,5,9], const T[])"},
      {"in-place", "OP(bool[5,7], T[5,7], T[7]); OP(bool[5,7], T[7], $); OP(bool[7], $, T[])"},
      {"all-broadcast", "OP(bool[4,1,1], T[3,1], T[5])"},
      {"constant-condition", "OP(const bool[5,7], T[], T[5,7])"},
      {"nonfinite", "OP(bool[24], T[24]={nan,inf,1}, T[24]={-inf,2})", floats},
      {"empty", "OP(bool[0,3], T[3], T[1])"},
      {"large", "OP(bool[257,1], T[257,263], T[263])"}}},

    // A value that the target cannot hold is undefined, so the ranges follow the target.
    {"Cast",
     Accuracy::exact,
     {{"shapes", "OP(T[N,7]~0:1) to=U"},
      {"positive", "OP(T[131]~1:100) to=U", roomy_target},
      {"signed", "OP(T[131]~-100:100) to=U", signed_target},
      {"truncation", "OP(T[6]={0.9,-0.9,1.5,-1.5,0.5,-0.5}) to=U", float_to_integer},
      {"ties", "OP(T[4]={1.00048828125,1.00146484375,1.00390625,1.01171875}) to=U", float_to_float},
      {"nonfinite", "OP(T[35]={nan,inf,-inf,-0,70000,-70000,1e-6}) to=U", float_to_float},
      {"nonzero", "OP(T[7]={0,-0,0.25,-1,2,256,nan}) to=U", to_bool},
      {"long", "OP(T[9]~1e14:1e15) to=U", long_to_wide},
      {"empty", "OP(T[0,3]) to=U", float_to_float},
      {"large", "OP(T[70001]) to=U", float_to_float}}},
    {"BitCast", Accuracy::exact, {{"shapes", "OP(T[N,8]~1:9) to=U", same_width}}},
    // With scales that are powers of two, dividing and multiplying by the reciprocal agree.
    {"QuantizeLinear",
     Accuracy::exact,
     {{"shapes", "OP(T[N,7], const U[]={0.25}, const V[]={1})"},
      {"ties", "OP(T[6]={0.5,1.5,2.5,-0.5,-1.5,-2.5}, U[]={1}, V[]={0})"},
      {"saturation", "OP(T[37]~-600:600, const U[]={2}, const V[]={0})"},
      {"per-axis", "OP(T[2,3,5]~-9:9, const U[3]={0.5,1,2}, const V[3]~0:1) axis=1"},
      {"blocks", "OP(T[3,8]~-9:9, U[3,2]={0.5,1,2}, V[3,2]~0:1) axis=1 block_size=4"},
      {"large", "OP(T[70001], const U[]={0.125}, const V[]={0})", only_f32}}},
    {"DequantizeLinear",
     Accuracy::rounded,
     {{"shapes", "OP(T[N,7]~-200:200, const U[]={0.25}, const T[]={1}) output_dtype=V", integers},
      {"no-zero-point", "OP(T[37], U[]={2}) output_dtype=V"},
      {"per-axis", "OP(T[2,3,5], const U[3]={0.5,1,2}, const T[3]) axis=1 output_dtype=V",
       integers},
      {"last-axis", "OP(T[4,5], U[5]={0.5,1,2}) axis=-1 output_dtype=V"},
      {"blocks", "OP(T[3,8], U[3,2]={0.5,1,2}) axis=1 block_size=4 output_dtype=V"}}},
    {"DynamicQuantizeLinear",
     Accuracy::requantized,
     {{"shapes", "y, scale, zero = OP(f32[N,19])"},
      {"positive", "y, scale, zero = OP(f32[37]~1:9)"},
      {"negative", "y, scale, zero = OP(f32[37]~-9:-1)"},
      {"large", "y, scale, zero = OP(f32[70001])"}}},
};

}  // namespace backplane::conformance
