// Tensors of many axes, and of over 2^20 elements: what fixed arrays and narrow indices get wrong.
#include "family.hpp"

namespace backplane::conformance {
namespace {

constexpr std::initializer_list<Row> kUnary = {
    {"rank-6", "OP(T[2,3,2,1,2,3])"},
    {"rank-8", "OP(T[2,1,3,2,2,1,2,3])"},
    {"huge", "OP(T[1031,1033])"},
};

constexpr std::initializer_list<Row> kUnaryPositive = {
    {"rank-8", "OP(T[2,1,3,2,2,1,2,3]~1:9)"},
    {"huge", "OP(T[1031,1033]~1:9)"},
};

// Neighbouring axes broadcast differently, so that none can be merged.
constexpr std::initializer_list<Row> kBinary = {
    {"rank-6", "OP(T[2,3,1,2,1,3], T[2,1,3,1,2,3]~1:5)"},
    {"rank-8", "OP(T[2,1,2,1,3,2,1,3], T[2,3,1,2,1,2,2,1]~1:5)"},
    {"rank-8-alike", "OP(T[2,1,3,2,2,1,2,3], T[2,1,3,2,2,1,2,3]~1:5)"},
    {"huge", "OP(T[1031,1033], T[1031,1033]~1:5)"},
    {"huge-broadcast", "OP(T[1031,1033], T[1033]~1:5)"},
};

constexpr std::initializer_list<Row> kReduce = {
    {"rank-6", "OP(T[2,3,2,2,3,2]~0.5:2, {4})"},
    {"rank-8", "OP(T[2,2,3,2,2,2,3,2]~0.5:2, {0,2,4,6}) keepdims=0"},
    {"huge", "OP(T[33283,32]~0.5:1.5, {1})"},
    {"huge-sum", "OP(T[1,1065023]~0.5:1.5, {1})", only_f32, 1065023},
};

}  // namespace

const Families kExtents = {
    {"Abs Neg Relu Sign Ceil Floor Round Not BitwiseNot IsNaN IsInf ThresholdedRelu Clip",
     Accuracy::exact, kUnary},
    {"Exp Expm1 Sin Cos Sinh Cosh Tanh Atan Asinh Erf Sigmoid Softplus Softsign Gelu Elu Selu Celu "
     "LeakyRelu HardSigmoid HardSwish Mish Swish Shrink",
     Accuracy::approximate, kUnary},
    {"Sqrt Reciprocal", Accuracy::rounded, kUnaryPositive},
    {"Log Log1p Acosh", Accuracy::approximate, kUnaryPositive},
    {"Add Sub Mul Div Sum Mean", Accuracy::rounded, kBinary},
    {"Max Min Equal Less LessOrEqual Greater GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor",
     Accuracy::exact, kBinary},
    {"Pow",
     Accuracy::approximate,
     {{"rank-8", "OP(T[2,1,2,1,3,2,1,3]~0.5:4, U[2,3,1,2,1,2,2,1]~0:3)", floats},
      {"huge", "OP(T[1031,1033]~0.5:4, U[1033]~0:3)", floats}}},
    {"PRelu",
     Accuracy::rounded,
     {{"rank-8", "OP(T[2,2,3,2,2,2,3,2], T[2,1,3,1,2,1,3,1])"},
      {"huge", "OP(T[1031,1033], T[1033])"}}},
    {"Where",
     Accuracy::exact,
     {{"rank-8", "OP(bool[2,1,2,1,3,2,1,3], T[2,3,1,2,1,2,2,1], T[3,1,2,3])"},
      {"huge", "OP(bool[1031,1033], T[1031,1033], T[1033])"}}},
    {"Cast", Accuracy::exact, {{"huge", "OP(T[1031,1033]~0:100) to=U", floats}}},
    {"QuantizeLinear",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,1,3,2,2,1,3,2]~-9:9, const U[3]={0.5,1,2}, const V[3]~0:1) axis=6"},
      {"huge", "OP(T[1031,1033], const U[]={0.125}, const V[]={1})"}}},
    {"DequantizeLinear",
     Accuracy::rounded,
     {{"rank-8", "OP(T[2,1,3,2,2,1,3,2], const U[3]={0.5,1,2}) axis=6 output_dtype=V"},
      {"huge", "OP(T[1031,1033], const U[]={0.25}) output_dtype=V"}}},

    {"ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp",
     Accuracy::summed, kReduce},
    {"ReduceMax ReduceMin", Accuracy::exact, kReduce},
    {"ArgMax ArgMin",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,1,3,2,2,1,3,2]) axis=6"}, {"huge", "OP(T[1031,1033]) axis=1"}}},
    {"CumSum",
     Accuracy::summed,
     {{"rank-8", "OP(T[2,1,3,2,2,1,3,2], const i64[]={6})"},
      {"huge", "OP(T[33283,32]~0:2, const i64[]={1})"}}},
    {"Softmax LogSoftmax Hardmax",
     Accuracy::summed,
     {{"rank-6", "OP(T[2,3,2,1,2,5])"},
      {"rank-8", "OP(T[2,1,3,2,2,1,3,2]) axis=6"},
      {"huge", "OP(T[1031,1033])", always, 1033},
      {"huge-row", "OP(T[1,1065023]~-1:1)", only_f32, 1065023}}},
    {"LayerNormalization",
     Accuracy::summed,
     {{"rank-8", "OP(T[2,1,3,2,2,1,2,19], const T[19], const T[19])"},
      {"huge", "OP(T[1031,1033], const T[1033], const T[1033])", always, 1033}}},
    {"RMSNormalization",
     Accuracy::summed,
     {{"rank-8", "OP(T[2,1,3,2,2,1,2,19], const U[19])"},
      {"huge", "OP(T[1031,1033], const U[1033])", always, 1033}}},
    {"BatchNormalization",
     Accuracy::summed,
     {{"huge", "OP(T[1,4,515,517], const U[4], const U[4], const V[4], const V[4]~0.5:2)"}}},

    {"MatMul",
     Accuracy::summed,
     {{"rank-6", "OP(T[2,3,2,2,3,5], const T[5,4])"},
      {"rank-8", "OP(T[2,1,2,1,3,2,3,5], T[2,3,1,2,1,2,5,4])"}}},
    {"MatMul Gemm",
     Accuracy::summed,
     {{"huge", "OP(T[1031,3], const T[3,1033])"},
      {"huge-left", "OP(T[33283,32], const T[32,2])"},
      {"huge-right", "OP(T[2,1031], const T[1031,1033])", always, 1031}}},
    {"Conv",
     Accuracy::summed,
     {{"huge", "OP(T[1,2,727,733], const T[2,2,2,2], const T[2]) pads=[1,0,0,1]"}}},
    {"MaxPool AveragePool LpPool",
     Accuracy::summed,
     {{"huge", "OP(T[1,4,515,517]) kernel_shape=[2,2]"}}},
    {"GlobalAveragePool GlobalMaxPool GlobalLpPool",
     Accuracy::summed,
     {{"huge", "OP(T[2,521,32,32]~0:2)", always, 1024}}},
    {"Resize",
     Accuracy::summed,
     {{"huge",
       "OP(T[1,4,257,259], _, const f32[4]={1,1,2,2}) coordinate_transformation_mode=asymmetric "
       "nearest_mode=floor"}}},

    {"Transpose",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,3,2,2,3,2,2,3]) perm=[7,0,5,2,4,6,1,3]"}, {"huge", "OP(T[1031,1033])"}}},
    {"Concat",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,1,3,2,2,1,2,3], T[2,1,3,2,2,1,3,3]) axis=6"},
      {"huge", "OP(T[1031,1033], T[1031,3]) axis=1"}}},
    {"Split",
     Accuracy::exact,
     {{"rank-8", "a, b = OP(T[2,1,3,2,2,1,4,3]) axis=6 num_outputs=2"},
      {"huge", "a, b = OP(T[1031,1033], {3,1030}) axis=1"}}},
    {"Slice",
     Accuracy::exact,
     {{"rank-8", "OP(T[3,2,3,2,3,2,3,3], {1,1,1,1,1}, {3,3,3,3,3}, {0,2,4,6,7})"},
      {"huge", "OP(T[1031,1033], {1,3}, {1031,1032})"}}},
    {"Expand",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,1,2,1,3,1,2,1], {2,3,2,2,3,2,2,3})"},
      {"huge", "OP(T[1,1033], {1031,1033})"}}},
    {"Tile",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,1,2,1,3,1,2,2], {1,2,1,2,1,2,1,2})"},
      {"huge", "OP(T[1,1033], {1031,1})"}}},
    {"Pad",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,1,2,1,2,1,2,2], {1,0,0,1,0,1,0,1,0,1,0,0,1,0,1,0})"},
      {"huge", "OP(T[1031,1033], {1,0,0,2})"}}},
    {"Gather",
     Accuracy::exact,
     {{"rank-8", "OP(T[2,1,3,2,2,1,5,3], U[4]~0:4) axis=6"},
      {"huge", "OP(T[1031,1033], U[1031]~0:1030)"}}},
};

}  // namespace backplane::conformance
