// Ops made of matrix products: the products themselves, attention and the recurrent ops.
#include "family.hpp"

namespace backplane::conformance {
namespace {

/// U is T. For Attention, U is the dtype of the values and V that of the mask.
bool uniform(const Binding& dtypes) { return dtypes[0] == dtypes[1]; }
bool bool_mask(const Binding& dtypes) { return uniform(dtypes) && dtypes[2] == DType::boolean; }
bool added_mask(const Binding& dtypes) { return uniform(dtypes) && dtypes[2] == dtypes[0]; }

}  // namespace

const Families kProducts = {
    {"MatMul",
     Accuracy::summed,
     {{"shapes", "OP(T[N,19], const T[19,23])"},
      {"variable", "OP(T[N,M], T[M,9])"},
      {"tokens", "OP(T[B,N,64], const T[64,48])"},
      {"constant-left", "OP(const T[7,19], T[B,19,5])"},
      {"batched", "OP(T[2,3,5,8], T[2,3,8,7])"},
      {"batched-constant", "OP(T[3,5,8], const T[3,8,7])"},
      {"broadcast-batch", "OP(T[2,1,5,8], T[3,8,7])"},
      {"broadcast-right", "OP(T[2,1,3,4,5], T[3,1,5,6])"},
      {"vector-left", "OP(T[19], T[2,19,7])"},
      {"vector-right", "OP(T[2,7,19], const T[19])"},
      {"dot", "OP(T[19]~0:2, T[19]~0:2)"},
      {"outer", "OP(T[9,1], T[1,17])"},
      {"square", "x = T[9,9]; OP(x, x)"},
      {"empty", "OP(T[0,4], const T[4,3])"},
      {"empty-sum", "OP(T[3,0], T[0,4])"},
      {"nan-in-one-row", "OP(T[3,2]={1,2,nan,1,3,4}, const T[2,19])", floats},
      {"large", "OP(T[131,259], const T[259,197])", always, 259},
      {"large-variable", "OP(T[2,67,131], T[2,131,97])", always, 131},
      {"large-sum", "OP(T[3,4099], const T[4099,35])", always, 4099},
      {"large-row", "OP(T[1,259], const T[259,1031])", always, 259}}},
    {"Gemm",
     Accuracy::summed,
     {{"shapes", "OP(T[N,19], const T[23,19], const T[23]) transB=1"},
      {"no-bias", "OP(T[5,19], const T[19,23])"},
      {"variable", "OP(T[5,19], T[19,7], T[5,7])"},
      {"transposed", "OP(T[19,5], T[7,19], T[1,7]) transA=1 transB=1"},
      {"transposed-left", "OP(T[19,5], const T[19,7], const T[5,1]) transA=1"},
      {"tokens", "OP(T[B,N,19], const T[23,19], const T[23]) transB=1"},
      {"vector", "OP(T[19], const T[19,7], const T[7])"},
      {"batched-transposed", "OP(T[2,3,19,5], T[19,7], T[3,5,1]) transA=1"},
      {"scaled", "OP(T[5,19], const T[19,7], const T[7]) alpha=2.0 beta=3.0"},
      {"scalar-bias", "OP(T[5,19], T[19,7], T[]) alpha=0.5 beta=-1.0", floats},
      {"empty", "OP(T[0,4], const T[4,3], const T[3])"},
      {"empty-sum", "OP(T[3,0], T[0,4], T[4])"},
      {"large", "OP(T[131,259], const T[197,259], const T[197]) transB=1", always, 259}}},
    {"Einsum",
     Accuracy::summed,
     {{"shapes", "OP(T[B,N,8], T[B,M,8]) equation=bik,bjk->ij"},
      {"implicit", "OP(T[3,4], const T[4,5]) equation=ij,jk"},
      {"diagonal", "OP(T[2,4,4]) equation=...ii->...i"},
      {"three", "OP(T[3,4], T[4,5], T[5]) equation=ij,jk,k->i"}}},
    // The full ranges show up instructions that saturate pairs of products at 16 bits.
    {"MatMulInteger",
     Accuracy::exact,
     {{"shapes", "OP(T[N,37]~-128:255, const U[37,19]~-128:255, T[]~0:99, const U[]~0:99)"},
      {"no-zero-points", "OP(T[2,5,19]~-128:255, U[19,7]~-128:255)"},
      {"per-column", "OP(T[5,19]~-128:255, const U[19,7]~-128:255, T[]~0:99, const U[7]~0:99)"},
      {"batched", "OP(T[2,5,8], U[2,8,7], T[], U[])"},
      {"extreme", "OP(T[3,64]={255}, const U[64,17]={255})"},
      {"large", "OP(T[67,259]~-128:255, const U[259,131]~-128:255, T[]~0:99, const U[]~0:99)"}}},
    {"RowQuantizedMatMul",
     Accuracy::byte_inputs,
     {{"shapes", "OP(f32[N,37], const i8[37,19]~-127:127, const f32[19]~0.01:0.1)"},
      {"transposed", "OP(f32[2,5,19]~0:3, const i8[7,19]~-30:30, const f32[7]~0.01:0.1) transB=1"},
      {"zeros", "OP(f32[3,8]={0}, const i8[8,5]~-30:30, const f32[5]~0.01:0.1)"},
      {"large", "OP(f32[67,259], const i8[259,131]~-30:30, const f32[131]~0.01:0.1)", always,
       259}}},
    {"QLinearMatMul",
     Accuracy::requantized,
     {{"shapes",
       "OP(T[N,19]~0:40, const U[]={0.5}, const T[]={20}, const V[19,7]~0:40, const U[]={0.25}, "
       "const V[]={20}, const U[]={4}, const W[]={60})"}}},
    {"MatMulNBits",
     Accuracy::summed,
     {{"shapes",
       "OP(T[N,64], const u8[19,2,16]~0:255, const T[38]~0.01:0.1) K=64 N=19 bits=4 block_size=32"},
      {"zero-points",
       "OP(T[2,3,96], const u8[7,3,16]~0:255, const T[21]~0.01:0.1, const u8[14]~0:255) "
       "K=96 N=7 bits=4 block_size=32",
       always, 96},
      {"short-block",
       "OP(T[3,40], const u8[7,3,8]~0:255, const T[21]~0.01:0.1) K=40 N=7 bits=4 block_size=16"},
      {"8-bit-one-row",
       "OP(T[1,320], const u8[19,10,32]~0:255, const T[190]~0.01:0.1, const u8[190]~0:255) "
       "K=320 N=19 bits=8 block_size=32",
       always, 320},
      {"one-long-row",
       "OP(T[1,4160], const u8[19,130,16]~0:255, const T[2470]~0.01:0.1) K=4160 N=19 bits=4 "
       "block_size=32",
       always, 4160},
      {"fused-gate",
       "x = T[N,64]; "
       "g = OP(x, const u8[19,2,16]~0:255, const T[38]~0.01:0.1) K=64 N=19 block_size=32; "
       "u = OP(x, const u8[19,2,16]~0:255, const T[38]~0.01:0.1) K=64 N=19 block_size=32; "
       "Sigmoid(g); Mul(g, $); Mul($, u)"},
      {"8-bit",
       "OP(T[3,32], const u8[7,2,16]~0:255, const T[14]~0.01:0.1) K=32 N=7 bits=8 block_size=16"},
      {"large",
       "OP(T[35,256], const u8[131,2,64]~0:255, const T[262]~0.01:0.1) K=256 N=131 bits=4 "
       "block_size=128",
       always, 256}}},
    {"MatMulNBits",
     Accuracy::byte_inputs,
     {{"8-bit-inputs",
       "OP(T[N,64], const u8[19,2,16]~0:255, const T[38]~0.01:0.1) K=64 N=19 bits=4 block_size=32 "
       "accuracy_level=4"},
      {"8-bit-inputs-short-block",
       "OP(T[2,3,80], const u8[23,3,16]~0:255, const T[69]~0.01:0.1, const u8[46]~0:255, _, "
       "const T[23]) K=80 N=23 bits=4 block_size=32 accuracy_level=4"},
      {"8-bit-inputs-and-weights",
       "OP(T[5,64], const u8[19,2,32]~0:255, const T[38]~0.01:0.1) K=64 N=19 bits=8 block_size=32 "
       "accuracy_level=4"},
      {"8-bit-inputs-of-zero",
       "OP(T[3,64]={0}, const u8[7,2,16]~0:255, const T[14]~0.01:0.1) K=64 N=7 bits=4 "
       "block_size=32 accuracy_level=4"},
      {"large-8-bit-inputs",
       "OP(T[35,256], const u8[131,2,64]~0:255, const T[262]~0.01:0.1) K=256 N=131 bits=4 "
       "block_size=128 accuracy_level=4"}}},

    {"Attention",
     Accuracy::summed,
     {{"shapes", "OP(T[B,N,24], T[B,N,24], T[B,N,24]) q_num_heads=3 kv_num_heads=3", uniform},
      {"4-d", "OP(T[2,3,5,8], T[2,3,7,8], U[2,3,7,6]) scale=0.25"},
      {"causal", "OP(T[B,2,N,16], T[B,2,N,16], T[B,2,N,16]) is_causal=1", uniform},
      {"causal-longer-keys", "OP(T[1,2,3,8], T[1,2,7,8], T[1,2,7,8]) is_causal=1", uniform},
      {"grouped-heads", "OP(T[2,5,48], T[2,7,16], T[2,7,16]) q_num_heads=6 kv_num_heads=2",
       uniform},
      {"padding-mask",
       "OP(T[B,N,16], T[B,M,16], T[B,M,16], V[B,1,1,M]={1,1,0}) q_num_heads=2 kv_num_heads=2",
       bool_mask},
      {"masked-row", "OP(T[1,2,2,8], T[1,2,3,8], T[1,2,3,8], V[2,3]={0,0,0,1,0,1})", bool_mask},
      {"bias", "OP(T[2,3,5,8], T[2,3,7,8], T[2,3,7,8], V[1,3,5,7])", added_mask},
      {"constant-bias", "OP(T[2,3,5,8], T[2,3,5,8], T[2,3,5,8], const V[5,5]) is_causal=1",
       added_mask},
      {"infinite-bias", "OP(T[1,2,2,8], T[1,2,3,8], T[1,2,3,8], V[2,3]={-inf,-inf,-inf,0,-inf,1})",
       added_mask},
      {"past",
       "y, keys, values = OP(T[B,N,32], T[B,N,16], T[B,N,16], _, T[B,2,M,8], T[B,2,M,8]) "
       "q_num_heads=4 kv_num_heads=2 is_causal=1",
       uniform},
      {"past-with-mask",
       "y, keys, values = OP(T[2,2,1,8], T[2,2,1,8], T[2,2,1,8], V[2,1,1,7], T[2,2,6,8], "
       "T[2,2,6,8])",
       added_mask},
      {"carried",
       "past_keys = T[2,2,M,8]; past_values = T[2,2,M,8]; "
       "y, keys, values = OP(T[2,N,32], T[2,N,16], T[2,N,16], _, past_keys, past_values) "
       "q_num_heads=4 kv_num_heads=2 is_causal=1",
       uniform},
      {"empty-past",
       "y, keys, values = OP(T[1,2,3,8], T[1,2,3,8], T[1,2,3,8], _, T[1,2,0,8], T[1,2,0,8])",
       uniform},
      {"key-lengths", "OP(T[2,2,3,8], T[2,2,7,8], T[2,2,7,8], _, _, _, i64[2]={4,7})", uniform},
      {"softcap", "OP(T[1,2,5,8], T[1,2,7,8], T[1,2,7,8]) softcap=1.5", uniform},
      {"window", "OP(T[1,2,9,8], T[1,2,9,8], T[1,2,9,8]) left_window_size=2 right_window_size=1",
       uniform},
      {"scores", "y, _, _, scores = OP(T[1,2,5,8], T[1,2,7,8], T[1,2,7,8])", uniform},
      {"large",
       "OP(T[1,131,128], T[1,131,128], T[1,131,128]) q_num_heads=2 kv_num_heads=2 is_causal=1",
       uniform, 195},
      {"large-keys", "OP(T[1,2,19,32], T[1,2,1031,32], T[1,2,1031,32], V[1031]={0,1,1})", bool_mask,
       1063}}},
    {"RaggedAttention",
     Accuracy::summed,
     {{"unmasked",
       "OP(T[1,7,32], T[1,7,16], T[1,7,16], i64[4]={0,6,6,7}, i64[7]={0,1,2,3,4,5,0}) "
       "q_num_heads=4 kv_num_heads=2"},
      {"masked",
       "OP(T[1,2,7,8], T[1,2,7,8], T[1,2,7,6], i64[3]={0,5,7}, i64[7]={0,2,3,4,6,3,4}, "
       "U[2,2,7,7]) scale=0.25"}}},
    {"GroupQueryAttention",
     Accuracy::summed,
     {{"shapes",
       "y, keys, values = OP(T[B,1,64], T[B,1,32], T[B,1,32], T[B,2,M,16], T[B,2,M,16], "
       "i32[B]@{7,18,4,7,7}, i32[]@{8,19,5,8,8}) num_heads=4 kv_num_heads=2"},
      {"prompt",
       "y, keys, values = OP(T[2,9,128], _, _, T[2,2,0,16], T[2,2,0,16], i32[2]={8}, i32[]={9}) "
       "num_heads=4 kv_num_heads=2 scale=0.375"},
      {"rotary",
       "y, keys, values = OP(T[1,3,64], T[1,3,32], T[1,3,32], T[1,2,6,16], T[1,2,6,16], "
       "i32[1]={8}, i32[]={9}, const T[20,8]~-1:1, const T[20,8]~-1:1) num_heads=4 kv_num_heads=2 "
       "do_rotary=1"},
      {"rotary-interleaved",
       "y, keys, values = OP(T[1,3,128], _, _, T[1,1,6,32], T[1,1,6,32], i32[1]={8}, i32[]={9}, "
       "const T[20,8]~-1:1, const T[20,8]~-1:1, i64[1,3]~0:19) num_heads=2 kv_num_heads=1 "
       "do_rotary=1 rotary_interleaved=1"},
      {"window",
       "y, keys, values = OP(T[1,5,32], T[1,5,16], T[1,5,16], T[1,1,6,16], T[1,1,6,16], "
       "i32[1]={10}, i32[]={11}) num_heads=2 kv_num_heads=1 local_window_size=4 softcap=1.5"},
      {"bias",
       "y, keys, values = OP(T[1,3,32], T[1,3,16], T[1,3,16], T[1,1,4,16], T[1,1,4,16], "
       "i32[1]={6}, i32[]={7}, _, _, _, T[1,2,3,7]) num_heads=2 kv_num_heads=1"},
      {"long-context",
       "y, ?keys, ?values = OP(T[2,1,192], T[2,1,32], T[2,1,32], T[2,1,300,32], T[2,1,300,32], "
       "i32[2]={290,70}, i32[]={291}) num_heads=6 kv_num_heads=1",
       always, 291},
      {"spare-room",
       "y, ?keys, ?values = OP(T[2,1,64], T[2,1,32], T[2,1,32], T[2,2,19,16], T[2,2,19,16], "
       "i32[2]={11,4}, i32[]={12}) num_heads=4 kv_num_heads=2"},
      {"carried",
       "past_keys = T[1,2,M,16]; past_values = T[1,2,M,16]; "
       "y, keys, values = OP(T[1,N,64], T[1,N,32], T[1,N,32], past_keys, past_values, "
       "i32[1]@{11,12,45,50,55}, i32[]@{12,13,46,51,56}) num_heads=4 kv_num_heads=2"},
      {"carried-spare-room",
       "past_keys = T[1,2,64,16]; past_values = T[1,2,64,16]; "
       "y, keys, values = OP(T[1,N,128], _, _, past_keys, past_values, i32[1]@{4,5,38,43,48}, "
       "i32[]@{5,6,39,44,49}, const T[64,8]~-1:1, const T[64,8]~-1:1) num_heads=4 kv_num_heads=2 "
       "do_rotary=1"},
      {"large",
       "y, keys, values = OP(T[1,67,256], _, _, T[1,1,131,64], T[1,1,131,64], i32[1]={197}, "
       "i32[]={198}) num_heads=2 kv_num_heads=1",
       always, 262}}},
    {"RotaryEmbedding",
     Accuracy::summed,
     {{"shapes", "OP(T[B,2,N,8], const T[40,4], const T[40,4], i64[B,N]~0:39)"},
      {"3-d", "OP(T[2,5,24], T[2,5,4], T[2,5,4]) num_heads=3"},
      {"interleaved", "OP(T[2,2,5,8], T[2,5,4], T[2,5,4]) interleaved=1"},
      {"partial", "OP(T[2,2,5,8], T[9,2], T[9,2], i64[2,5]~0:8) rotary_embedding_dim=4"}}},

    // Small weights keep rounding errors from growing with each step.
    {"LSTM",
     Accuracy::summed,
     {{"shapes",
       "y, h, c = OP(T[N,B,5], const T[1,28,5]~-0.4:0.4, const T[1,28,7]~-0.3:0.3, const "
       "T[1,56]~-0.4:0.4) hidden_size=7"},
      {"bidirectional",
       "y, h, c = OP(T[4,3,5], T[2,28,5]~-0.4:0.4, T[2,28,7]~-0.3:0.3, _, i32[3]={4,1,3}, "
       "T[2,3,7], T[2,3,7]) "
       "hidden_size=7 direction=bidirectional"},
      {"peepholes",
       "_, h = OP(T[4,2,5], const T[1,28,5]~-0.4:0.4, const T[1,28,7]~-0.3:0.3, _, _, _, _, const "
       "T[1,21]~-0.4:0.4) hidden_size=7 clip=0.5"},
      {"empty-sequence",
       "y, h, c = OP(T[3,2,5], T[1,28,5]~-0.4:0.4, T[1,28,7]~-0.3:0.3, _, i32[2]={0,2}, T[1,2,7]) "
       "hidden_size=7"},
      {"large",
       "y, h, c = OP(T[3,1,5], const T[1,268,5]~-0.4:0.4, const T[1,268,67]~-0.1:0.1) "
       "hidden_size=67",
       always, 72},
      {"batch-first",
       "y, h, c = OP(T[2,4,5], const T[1,28,5]~-0.4:0.4, const T[1,28,7]~-0.3:0.3) hidden_size=7 "
       "layout=1 direction=reverse"}}},
    {"GRU",
     Accuracy::summed,
     {{"shapes",
       "y, h = OP(T[N,B,5], const T[1,21,5]~-0.4:0.4, const T[1,21,7]~-0.3:0.3, const "
       "T[1,42]~-0.4:0.4) hidden_size=7"},
      {"linear-before-reset",
       "y, h = OP(T[4,2,5], const T[1,21,5]~-0.4:0.4, const T[1,21,7]~-0.3:0.3, const "
       "T[1,42]~-0.4:0.4) hidden_size=7 linear_before_reset=1"},
      {"bidirectional",
       "y, h = OP(T[4,3,5], T[2,21,5]~-0.4:0.4, T[2,21,7]~-0.3:0.3, _, i32[3]={4,1,3}, T[2,3,7]) "
       "hidden_size=7 direction=bidirectional"}}},
    {"RNN",
     Accuracy::summed,
     {{"shapes",
       "y, h = OP(T[N,B,5], const T[1,7,5]~-0.4:0.4, const T[1,7,7]~-0.3:0.3, const "
       "T[1,14]~-0.4:0.4) hidden_size=7"},
      {"relu",
       "y, h = OP(T[4,2,5], T[1,7,5]~-0.4:0.4, T[1,7,7]~-0.3:0.3) hidden_size=7 activations=[Relu] "
       "direction=reverse"}}},
    {"LinearAttention",
     Accuracy::summed,
     {{"shapes",
       "y, state = OP(T[B,N,16], T[B,N,16], T[B,N,12], U[B,2,8,6]) q_num_heads=2 kv_num_heads=2 "
       "update_rule=linear",
       uniform, 264},
      {"gated-delta",
       "y, state = OP(T[2,5,16], T[2,5,8]~-0.4:0.4, T[2,5,6], _, T[2,5,1]~-1:0, T[2,5,1]~0:1) "
       "q_num_heads=2 kv_num_heads=1"}}},
    {"BlackmanWindow HammingWindow HannWindow",
     Accuracy::approximate,
     {{"periodic", "OP(i64[]={400}) output_datatype=T", floats},
      {"symmetric", "OP(i64[]={17}) output_datatype=T periodic=0", floats}}},
    {"GroupedMatMul", Accuracy::summed, {{"shapes", "OP(T[N,8], const T[3,8,7], U[N,2]~0:2)"}}},
    {"Det", Accuracy::summed, {{"shapes", "OP(T[M,3,3])"}}},
    {"DFT",
     Accuracy::summed,
     {{"shapes", "OP(T[B,12,1], _, const i64[]={1}) onesided=1"},
      {"inverse", "OP(T[2,7,2], _, const i64[]={1}) inverse=1"},
      {"padded", "OP(T[2,25,3,2], const i64[]={34}, const i64[]={1})"},
      {"real-inverse", "OP(T[2,31,2], _, const i64[]={1}) inverse=1 onesided=1"}}},
    {"STFT",
     Accuracy::summed,
     {{"shapes", "OP(T[B,40,1], const i64[]={4}, const T[16])"},
      {"no-window", "OP(T[2,61,1], i32[]={7}, _, const i32[]={15}) onesided=0"},
      {"large", "OP(T[1,4099,1], const i64[]={160}, const T[400]~0:1)", always, 400}}},
};

}  // namespace backplane::conformance
