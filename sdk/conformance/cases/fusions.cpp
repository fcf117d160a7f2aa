// The patterns that plugins fuse, filed under the op that anchors each, and near misses that a
// careless matcher would take for them. A plugin that fuses nothing passes by running each node.
#include "family.hpp"

namespace backplane::conformance {
namespace {

/// DequantizeLinear can give T.
bool dequantized(const Binding& dtypes) { return floats(dtypes) && dtypes[0] != DType::f64; }

}  // namespace

const Families kFusions = {
    {"MatMul",
     Accuracy::summed,
     {{"fused-bias", "MatMul(T[B,N,19], const T[19,23]); Add($, const T[23])", floats},
      {"fused-bias-first", "y = MatMul(T[5,19], const T[19,23]); Add(const T[1,23], y)", floats},
      {"fused-relu-alone", "MatMul(T[N,19], const T[19,23]); Relu($)", floats},
      {"fused-relu", "MatMul(T[N,19], const T[19,23]); Add($, const T[23]); Relu($)", floats},
      {"fused-gelu", "MatMul(T[N,32], const T[32,48]~-0.3:0.3); Add($, const T[48]); Gelu($)",
       floats},
      {"fused-gelu-tanh",
       "MatMul(T[5,32], const T[32,48]~-0.3:0.3); Add($, const T[48]); Gelu($) approximate=tanh",
       floats},
      {"fused-tanh", "MatMul(T[5,19], const T[19,23]~-0.2:0.2); Add($, const T[23]); Tanh($)",
       floats},
      {"fused-silu", "y = MatMul(T[5,19], const T[19,23]~-0.3:0.3); Sigmoid(y); Mul(y, $)", floats},
      {"fused-residual", "x = T[B,N,24]; MatMul(x, const T[24,24]); Add($, const T[24]); Add($, x)",
       floats},
      {"fused-norm",
       "MatMul(T[B,N,19], const T[19,40]); Add($, const T[40]); Add($, T[B,N,40]); "
       "LayerNormalization($, const T[40], const T[40])",
       floats},
      {"fused-norm-keeps-sum",
       "MatMul(T[5,19], const T[19,40]); !sum = Add(T[5,40], $); "
       "LayerNormalization(sum, const T[40], const T[40])",
       floats},
      {"fused-views",
       "Reshape(T[2,5,19], {10,19}); MatMul($, const T[19,24]); Reshape($, {2,5,24}); "
       "Add($, const T[24]); Relu($)",
       floats},
      {"fused-qkv",
       "x = T[B,N,24]; MatMul(x, const T[24,24]); Add($, const T[24]); MatMul(x, const T[24,8]); "
       "Add($, const T[8]); MatMul(x, const T[24,19])",
       floats},
      {"fused-block",
       "x = T[B,N,32]; MatMul(x, const T[32,32]~-0.2:0.2); q = Add($, const T[32]~-1:1); "
       "MatMul(x, const T[32,32]~-0.2:0.2); k = Add($, const T[32]~-1:1); "
       "MatMul(x, const T[32,32]~-0.2:0.2); v = Add($, const T[32]); "
       "Attention(q, k, v) q_num_heads=2 kv_num_heads=2; MatMul($, const T[32,32]~-0.2:0.2); "
       "Add($, x); LayerNormalization($, const T[32], const T[32])",
       floats},
      {"fused-gate",
       "x = T[N,19]; g = MatMul(x, const T[19,23]~-0.3:0.3); Sigmoid(g); a = Mul(g, $); "
       "MatMul(x, const T[19,23]); Mul(a, $)",
       floats},
      {"fused-transpose",
       "Transpose(T[2,7,8]) perm=[0,2,1]; MatMul(T[2,5,8], $); Mul($, const T[]={0.25})", floats},
      {"fused-tied-weights", "w = const T[19,19]~-0.4:0.4; MatMul(T[N,19], w); MatMul($, w)",
       floats},
      {"fused-f16-weights", "Cast(const f16[32,19]) to=T; MatMul(T[N,32], $); Add($, const T[19])",
       only_f32},
      {"fused-bf16-weights", "Cast(const bf16[32,19]) to=T; MatMul(T[N,32], $)", only_f32},
      {"fused-i8-weights",
       "DequantizeLinear(const i8[32,19]~-128:127, const T[19]~0.01:0.02) axis=1; MatMul(T[N,32], "
       "$)",
       dequantized},
      {"fused-u8-weights",
       "DequantizeLinear(const u8[32,19]~0:255, const T[]={0.01}, const u8[]={120}); "
       "MatMul(T[5,32], $)",
       dequantized},
      {"fused-i4-weights",
       "DequantizeLinear(const i4[64,19], const T[2,19]~0.1:0.2) axis=0 block_size=32; "
       "MatMul(T[N,64], $)",
       dequantized},
      {"unfusable-shared-product",
       "!y = MatMul(T[5,19], const T[19,23]); Add(y, const T[23]); Relu($)", floats},
      {"unfusable-column-bias", "MatMul(T[23,19], const T[19,23]); Add($, const T[23,1])", floats},
      {"unfusable-wider-addend", "MatMul(T[5,19], const T[19,23]); Add($, T[3,5,23])", floats},
      {"unfusable-relu-then-bias", "MatMul(T[5,19], const T[19,23]); Relu($); Add($, const T[23])",
       floats},
      {"unfusable-doubling", "y = MatMul(T[5,19], const T[19,23]); Add(y, y)", floats},
      {"large-fused",
       "x = T[131,128]; MatMul(x, const T[128,259]~-0.2:0.2); Add($, const T[259]); Gelu($); "
       "MatMul($, const T[259,128]~-0.2:0.2); Add($, const T[128]); Add($, x); "
       "LayerNormalization($, const T[128], const T[128])",
       floats, 259}}},
    {"Gemm",
     Accuracy::summed,
     {{"fused-relu", "Gemm(T[N,19], const T[23,19], const T[23]) transB=1; Relu($)", floats},
      {"fused-residual",
       "Gemm(T[5,19], const T[19,23], const T[23]) alpha=0.5 beta=2.0; Add($, T[5,23])", floats}}},
    {"MatMulInteger",
     Accuracy::summed,
     {{"fused-rescale",
       "MatMulInteger(T[N,37]~0:127, const U[37,19]~-99:99, T[]~0:99, const U[]={0}); Cast($) "
       "to=f32; "
       "Mul($, f32[]={0.001}); Add($, const f32[19])"},
      // Inputs that span 0 to 255 in whole numbers quantise without rounding.
      {"fused-dynamic",
       "x, scale, zero = DynamicQuantizeLinear(f32[N,37]={-55,200,3,-17,90,41,8}); "
       "s = Mul(scale, const f32[]={0.001}); MatMulInteger(x, const U[37,19]~-99:99, zero, const "
       "U[]={0}); "
       "Cast($) to=f32; Mul($, s); Add($, const f32[19]); Relu($)"}}},
    {"Conv",
     Accuracy::summed,
     {{"fused-relu", "Conv(T[B,3,M,9], const T[19,3,3,3], const T[19]) pads=[1,1,1,1]; Relu($)"},
      {"fused-bias",
       "Conv(T[1,3,7,7], const T[5,3,3,3]); Add($, const T[5,1,1]); LeakyRelu($) alpha=0.25"},
      {"fused-clip",
       "Conv(T[1,16,7,7], const T[16,1,3,3], const T[16]) group=16; Clip($, const T[]={0}, const "
       "T[]={6})"},
      {"fused-silu", "y = Conv(T[1,8,5,5], const T[19,8,1,1]); Sigmoid(y); Mul(y, $)"},
      {"fused-hard-swish", "Conv(T[1,8,5,5], const T[19,8,1,1]); HardSwish($)"},
      {"fused-residual",
       "Conv(T[B,8,5,7], const T[16,8,1,1], const T[16]); Add($, T[B,16,5,7]); Relu($)"},
      {"fused-block",
       "x = T[B,16,7,9]; Conv(x, const T[16,16,3,3]~-0.2:0.2, const T[16]) pads=[1,1,1,1]; y = "
       "Relu($); "
       "Conv(y, const T[16,16,3,3]~-0.2:0.2, const T[16]) pads=[1,1,1,1]; Add(y, $); Relu($)",
       always, 144},
      {"fused-shortcut",
       "x = T[1,8,8,8]; a = Conv(x, const T[16,8,1,1]) strides=[2,2]; "
       "Conv(x, const T[16,8,3,3]) strides=[2,2] pads=[1,1,1,1]; Add($, a); Relu($)",
       always, 80},
      {"fused-pools",
       "Conv(T[B,3,12,12], const T[16,3,3,3]); Relu($); MaxPool($) kernel_shape=[3,3] "
       "strides=[2,2]; "
       "Conv($, const T[8,16,1,1]); GlobalAveragePool($)"},
      {"fused-f16-weights", "Cast(const f16[5,3,3,3]) to=T; Conv(T[1,3,7,7], $)", only_f32},
      {"fused-i8-weights",
       "DequantizeLinear(const i8[5,3,3,3]~-128:127, const T[5]~0.01:0.02) axis=0; "
       "Conv(T[1,3,7,7], $)",
       only_f32},
      {"unfusable-live-residual",
       "!y = Conv(T[1,8,5,5], const T[8,8,1,1]); Conv(y, const T[8,8,1,1]); Add($, y); Relu($)"},
      {"unfusable-broadcast-residual", "Conv(T[2,8,5,5], const T[5,8,1,1]); Add($, T[5])"},
      {"unfusable-relu-then-residual",
       "Conv(T[1,8,5,5], const T[8,8,1,1]); Relu($); Add($, T[1,8,5,5])"}}},
    {"Conv",
     Accuracy::requantized,
     {{"fused-quantized",
       "x = DequantizeLinear(u8[B,8,7,7]~0:255, const T[]={0.02}, const u8[]={100}); "
       "w = DequantizeLinear(const i8[16,8,3,3]~-127:127, const T[16]~0.001:0.002) axis=0; "
       "Conv(x, w, const T[16]) pads=[1,1,1,1]; Relu($); QuantizeLinear($, const T[]={0.03}, const "
       "u8[]={0})",
       only_f32}}},
    {"LayerNormalization",
     Accuracy::summed,
     {{"fused-residual",
       "Add(T[B,N,37], T[B,N,37]); LayerNormalization($, const T[37], const T[37])"},
      {"fused-keeps-sum",
       "!sum = Add(T[5,37], const T[37]); LayerNormalization(sum, const T[37], const T[37])"}}},
    {"RMSNormalization",
     Accuracy::summed,
     {{"fused-residual", "!sum = Add(T[N,37], T[N,37]); RMSNormalization(sum, const T[37])"}}},
    {"Softmax",
     Accuracy::summed,
     {{"fused-scale-and-mask",
       "Mul(T[2,3,5,19], const T[]={0.5}); Add($, T[2,1,1,19]={0,0,-10000}); Softmax($)"}}},
    {"Add",
     Accuracy::summed,
     {{"fused-relu", "Add(T[N,37], T[N,37]); Relu($)", floats},
      {"fused-chain", "x = T[N,37]; Mul(x, const T[37]); !y = Add($, T[N,1]); Sub(x, y); Mul($, $)",
       floats}}},
};

}  // namespace backplane::conformance
