// Expected values are worked by hand from ONNX's operator documents.
#include <catch2/catch_test_macros.hpp>

#include "core/ops/notation.hpp"
#include "output/text.hpp"

namespace {

struct Case {
  const char* node;
  const char* inputs;
  const char* expected;
};

void gives(std::initializer_list<Case> cases) {
  for (const Case& c : cases) {
    INFO(c.node << " of " << c.inputs);
    CHECK(notation::infer(c.node, c.inputs) == c.expected);
  }
}

void refuses(std::initializer_list<Case> cases) {
  for (const Case& c : cases) {
    const std::string result = notation::infer(c.node, c.inputs);
    INFO(c.node << " of " << c.inputs << " gave " << result << ", not " << c.expected);
    CHECK(result.starts_with("node 'n' ("));
    CHECK(result.find(c.expected) != std::string::npos);
  }
}

/// Slice of [0, 1, ..., extent - 1], by walking it as ONNX describes.
std::string walked_slice(int64_t extent, int64_t start, int64_t end, int64_t step) {
  const int64_t last = step > 0 ? extent : extent - 1;
  start = std::min(std::max<int64_t>(start < 0 ? start + extent : start, 0), last);
  end = std::min(std::max<int64_t>(end < 0 ? end + extent : end, step > 0 ? 0 : -1), last);
  std::string elements;
  size_t count = 0;
  for (int64_t i = start; step > 0 ? i < end : i > end; i += step) {
    elements += bp::concat(count++ == 0 ? "" : ",", i);
  }
  return bp::concat("i64[", count, "]=", elements);
}

}  // namespace

TEST_CASE("symbols pass through the ops of transformers") {
  gives({
      {"Gather", "f32[100,8] i64[b,s]", "f32[b,s,8]"},
      {"Add", "f32[b,1,8] f32[s,1]", "f32[b,s,8]"},
      {"MatMul", "f32[b,4,s,8] f32[8,t]", "f32[b,4,s,t]"},
      {"MatMul", "f32[8] f32[b,8,3]", "f32[b,3]"},
      {"Gemm transB=1", "f32[b,s,8] f32[5,8] f32[5]", "f32[b,s,5]"},
      {"Reshape", "f32[b,s,768] i64[4]=b,s,-1,64", "f32[b,s,12,64]"},
      {"Reshape", "f32[b,s,768] i64[4]=0,0,12,-1", "f32[b,s,12,64]"},
      {"Reshape", "f32[b,s,8] i64[2]=-1,8", "f32[b*s,8]"},
      {"Concat axis=-2", "f32[b,s,8] f32[b,1,8]", "f32[b,s+1,8]"},
      {"Slice", "f32[1,512] i64[1]=0 i64[1]=s i64[1]=1", "f32[1,min(s,512)]"},
      {"Slice", "f32[s] i64[1]=0 i64[1]=9223372036854775807", "f32[s]"},
      {"Slice", "f32[s] i64[1]=-1 i64[1]=-9223372036854775808 - i64[1]=-1", "f32[s]"},
      {"Range", "i64[]=0 i64[]=s i64[]=1", "i64[s]"},
      {"Split axis=1 outputs=3", "f32[b,7]", "f32[b,3] f32[b,3] f32[b,1]"},
      {"Einsum equation=...ij,kj", "f32[b,2,3] f32[5,3]", "f32[b,2,5]"},
      {"Attention q_num_heads=4 kv_num_heads=2 outputs=2",
       "f32[b,1,32] f32[b,1,16] f32[b,1,6] bool[1,t] f32[b,2,s,8] f32[b,2,s,3]",
       "f32[b,1,12] f32[b,2,s+1,8]"},
      {"RaggedAttention q_num_heads=4 kv_num_heads=2",
       "f32[1,t,32] f32[1,t,16] f32[1,t,6] i64[4] i64[t] bool[3,1,1,s]", "f32[1,t,12]"},
      {"RowQuantizedMatMul transB=1", "f32[b,s,5] i8[3,5] f32[3]", "f32[b,s,3]"},
      {"EmbeddingBag", "f32[10,4] i64[s] i64[6]", "f32[5,4]"},
      {"MatMulNBits K=40 N=3 block_size=32", "f32[b,40] u8[3,2,16] f32[6] u8[3]", "f32[b,3]"},
  });
}

TEST_CASE("windows count their places, in either layout") {
  gives({
      {"Conv strides=2,2 pads=3,3,3,3", "f32[b,3,224,224] f32[64,3,7,7]", "f32[b,64,112,112]"},
      {"Conv strides=2,2 pads=3,3,3,3 channels_last=1", "f32[b,224,100,3] f32[64,3,7,7]",
       "f32[b,112,50,64]"},
      {"Conv strides=16", "f32[1,3,s] f32[8,3,16]", "f32[1,8,div(s,16)]"},
      {"Conv auto_pad=SAME_LOWER strides=2", "f32[1,1,5] f32[1,1,3]", "f32[1,1,3]"},
      {"ConvTranspose strides=2 output_padding=1 group=2", "f32[1,4,3] f32[4,3,3]", "f32[1,6,8]"},
      {"MaxPool kernel_shape=2 strides=2 ceil_mode=1", "f32[1,1,5]", "f32[1,1,3]"},
      {"MaxPool kernel_shape=2 strides=2 pads=1,1 ceil_mode=1", "f32[1,1,5]", "f32[1,1,3]"},
      {"MaxPool kernel_shape=9", "f32[1,3,8]", "f32[1,3,0]"},
      {"Resize channels_last=1", "f32[b,s,10,3] - f32[4]=1,1,2,0.7", "f32[b,2*s,7,3]"},
      {"GlobalAveragePool channels_last=1", "f32[b,7,7,5]", "f32[b,1,1,5]"},
  });
}

TEST_CASE("what is not known leaves the rank and the other dimensions") {
  gives({
      {"Reshape", "f32[b,6] i64[3]", "f32[?,?,?]"},
      {"Reshape", "f32[b,6] i64[s]", "f32"},
      {"Reshape", "f32 i64[2]=-1,4", "f32[?,4]"},
      {"Slice", "f32[b,9,4] i64[1] i64[1] i64[1]=1", "f32[b,?,4]"},
      {"Pad", "f32[b,9] i64[2] - i64[1]=1", "f32[b,?]"},
      {"TopK outputs=2", "f32[b,9] i64[1]", "f32[b,?] i64[b,?]"},
      {"ReduceSum keepdims=0", "f32[2,3,4] i64[1]", "f32[?,?]"},
      {"Squeeze", "f32[b,1]", "f32"},
      {"NonZero", "bool[b,3]", "i64[2,?]"},
      {"Cast to=10", "f32", "f16"},
  });
}

TEST_CASE("a target that may be a copying zero is not taken for an extent") {
  gives({
      {"Reshape", "f32[3,4] i64[2]=t,4", "f32[3,4]"},
      {"Reshape", "f32[3,4] i64[2]=t,-1", "f32[?,div(12,?)]"},
      {"Reshape allowzero=1", "f32[b,4] i64[2]=t,4", "f32[t,4]"},
  });
}

TEST_CASE("small tensors are evaluated as kernels would compute them") {
  gives({
      {"Shape start=-2", "f32[2,b,5]", "i64[2]=b,5"},
      {"Size", "f32[2,b,5]", "i64[]=10*b"},
      {"Gather axis=1", "i64[2,2]=1,b,3,4 i64[]=-1", "i64[2]=b,4"},
      {"Concat axis=1", "i64[2,1]=1,2 i64[2,2]=3,4,5,6", "i64[2,3]=1,3,4,2,5,6"},
      {"Transpose", "i64[2,3]=1,2,3,4,5,6", "i64[3,2]=1,4,2,5,3,6"},
      {"Tile", "i64[2,1]=1,2 i64[2]=2,2", "i64[4,2]=1,1,2,2,1,1,2,2"},
      {"Equal", "i64[3]=b,-1,4 i64[]=-1", "bool[3]=0,1,0"},
      {"Equal", "i64[2]=b,1 i64[]=1", "bool[2]=?,1"},
      {"Where", "bool[2]=0,1 i64[]=1 i64[2]=b,-1", "i64[2]=b,1"},
      {"Div", "i64[4]=7,-7,7,-9223372036854775808 i64[4]=2,2,-2,-1",
       "i64[4]=3,-3,-3,-9223372036854775808"},
      {"Mod", "i64[3]=-7,7,6 i64[3]=3,-3,-3", "i64[3]=2,-2,0"},
      {"Mod fmod=1", "i64[2]=-7,7 i64[2]=3,-3", "i64[2]=-1,1"},
      {"Add", "i8[1]=127 i8[1]=1", "i8[1]=-128"},
      {"Add", "i64[1]=9223372036854775807 i64[1]=1", "i64[1]=-9223372036854775808"},
      {"Add", "i64[1]=9223372036854775807 i64[1]=b", "i64[1]=?"},
      {"Less", "u64[1]=-1 u64[1]=1", "bool[1]"},
      {"Add", "f16[1]=2048 f16[1]=1", "f16[1]=2048"},
      {"Sqrt", "f32[]=64", "f32[]=8"},
      {"Cast to=7", "f32[2]=2.9,-2.9", "i64[2]=2,-2"},
      {"Cast to=2", "f32[1]=300", "u8[1]"},
      {"Cast to=2", "i64[2]=300,b", "u8[2]=44,?"},
      {"Cast to=1", "i64[1]=b", "f32[1]"},
      {"ReduceProd", "i64[3]=b,3,4", "i64[1]=12*b"},
      {"Range", "i64[]=10 i64[]=4 i64[]=-4", "i64[2]=10,6"},
      {"ConstantOfShape", "i64[1]=2", "f32[2]=0,0"},
      {"Expand", "i64[1]=5 i64[1]=65", "i64[65]"},
  });
}

TEST_CASE("Slice takes the elements that a walk takes") {
  const std::vector<int64_t> ends{INT64_MIN, -6, -5, -4, -1, 0, 1, 3, 4, 5, INT64_MAX};
  for (const int64_t start : ends) {
    for (const int64_t end : ends) {
      for (const int64_t step : {-3, -1, 1, 2}) {
        const std::string inputs =
            bp::concat("i64[4]=0,1,2,3 i64[1]=", start, " i64[1]=", end, " - i64[1]=", step);
        gives({{"Slice", inputs.c_str(), walked_slice(4, start, end, step).c_str()}});
      }
    }
  }
}

TEST_CASE("a node that does not fit its op is refused") {
  refuses({
      {"Add", "f32[2]", "input 1 (B) is missing"},
      {"Relu", "f32[2] f32[2]", "at most 1"},
      {"Concat axis=0", "f32[2] - f32[2]", "input 1 (inputs) is missing"},
      {"Concat", "f32[2]", "the attribute axis is missing"},
      {"Softmax axes=1", "f32[2]", "no attribute 'axes'"},
      {"Softmax axis=1,2", "f32[2]", "axis must be an integer"},
      {"Gelu approximate=fast", "f32[2]", "not one of none, tanh"},
      {"Add", "f32[2] f16[2]", "input B is f16, and must be f32"},
      {"Sqrt", "i32[2]", "input X is i32"},
      {"Relu", "seq:f32", "must be a tensor"},
      {"Cast to=8", "f32[2]", "not a supported dtype"},
      {"RandomNormal shape=2 dtype=7", "", "output output would be i64"},
      {"MaxPool kernel_shape=1 outputs=2 channels_last=1", "f32[1,1,1]", "no channels-last form"},
  });
}

TEST_CASE("whatever would take a kernel out of bounds is refused") {
  refuses({
      {"Add", "f32[2,3] f32[4]", "[2, 3] and [4] do not broadcast"},
      {"MatMul", "f32[2,3] f32[4,5]", "inner dimensions"},
      {"MatMul", "f32[] f32[1]", "scalar"},
      {"Gemm", "f32[2,3] f32[3,5] f32[2]", "input C"},
      {"Softmax axis=2", "f32[2,3]", "axis 2 is out of range"},
      {"Reshape", "f32[2,3] i64[2]=4,-1", "cannot be reshaped"},
      {"Reshape", "f32[2,3] i64[2]=-1,-1", "one -1"},
      {"Reshape", "f32[0,3] i64[2]=0,-1", "could be anything"},
      {"Reshape", "f32[6] i64[2]=6,0", "rank 2 or more"},
      {"Reshape", "f32[0] i64[2]=4294967296,4294967296", "overflows"},
      {"Transpose perm=0,0", "f32[2,3]", "given twice"},
      {"Transpose perm=0", "f32[2,3]", "not an order"},
      {"Squeeze", "f32[2,3] i64[1]=0", "is not 1"},
      {"Concat axis=0", "f32[2,3] f32[2,4]", "differ: 3 and 4"},
      {"Split outputs=2", "f32[4] i64[2]=5,-1", "negative"},
      {"Split outputs=4", "f32[5]", "cannot be split"},
      {"Slice", "f32[4] i64[1]=0 i64[1]=1 - i64[1]=0", "a step is 0"},
      {"Slice", "f32[4,4] i64[2]=0,0 i64[1]=1", "differ in length"},
      {"Expand", "f32[1] i64[2]=2000000,2000000", "2^40"},
      {"Pad mode=edge", "f32[0] i64[2]=1,1", "no element"},
      {"Pad", "f32[2] i64[2]=-2,-1", "negative"},
      {"Clip", "f32[2] f32[0]", "one element"},
      {"Div", "i64[]=1 i64[]=0", "division by zero"},
      {"Range", "f32[]=0 f32[]=1 f32[]=0", "delta is 0"},
      {"Gather", "i64[2]=1,2 i64[]=2", "index 2 is out of range"},
      {"GatherElements", "f32[2,2] i64[2,3]", "larger"},
      {"GatherND", "f32[2] i64[1,2]", "too long"},
      {"ScatterND", "f32[4,3] i64[2,1] f32[2,2]", "must have [2, 3]"},
      {"TopK outputs=2", "f32[3] i64[1]=4", "only 3"},
      {"ArgMax", "f32[0]", "empty"},
      {"Conv", "f32[1,3,8] f32[4,2,3]", "channels"},
      {"Conv", "f32[1,3,8] f32[4,3,3] f32[3]", "input B"},
      {"Conv strides=0", "f32[1,3,8] f32[4,3,3]", "strides holds 0"},
      {"Conv pads=1", "f32[1,3,8] f32[4,3,3]", "pads has 1 values"},
      {"Conv kernel_shape=5", "f32[1,3,8] f32[4,3,3]", "kernel_shape"},
      {"Conv", "f32[1,3,8] f32[4,3,9]", "does not fit"},
      {"MaxPool kernel_shape=10", "f32[1,3,8]", "does not fit"},
      {"MaxPool kernel_shape=9 strides=2", "f32[1,3,8]", "does not fit"},
      {"Concat axis=0", "f32[0,0] f32[2,4]", "does not fit the others"},
      {"PRelu", "f32[3,1] f32[2]", "would widen"},
      {"ReduceSum", "f32[] i64[1]=-1", "no axis -1"},
      {"LayerNormalization", "f32[2,8] f32[4]", "input Scale"},
      {"GroupNormalization num_groups=4", "f32[1,6,2] f32[6] f32[6]", "not a multiple of 4"},
      {"DequantizeLinear block_size=2", "i8[2,5] f32[2,2]", "must have [2, 3]"},
      {"MatMulNBits K=64 N=3 block_size=32", "f32[1,64] u8[3,1,16] f32[6]", "96 elements"},
      {"Attention", "f32[1,3,2,8] f32[1,2,2,8] f32[1,2,2,8]", "not a multiple of 2"},
      {"Attention", "f32[1,2,2,8] f32[1,2,2,8] f32[1,2,2,8] bool[2,3]", "attn_mask"},
      {"RotaryEmbedding", "f32[1,2,3,8] f32[1,3,2] f32[1,3,2]", "half the rotated size"},
      {"LSTM hidden_size=2", "f32[3,1,5] f32[1,6,5] f32[1,8,2]", "must have [1, 8, 5]"},
      {"Resize", "f32[0] - - i64[1]=2", "empty"},
      {"Einsum equation=ii", "f32[2,3]", "diagonal"},
      {"Einsum equation=i->j", "f32[2]", "in no input"},
  });
}

TEST_CASE("a sequence keeps what its tensors share") {
  gives({
      {"SequenceConstruct", "f32[2,3] f32[5,3]", "seq:f32[?,3]"},
      {"SplitToSequence keepdims=0", "f32[b,3]", "seq:f32[3]"},
      {"SequenceAt", "seq:f32[s,3] i64[]", "f32[?,3]"},
      {"ConcatFromSequence axis=-1 new_axis=1", "seq:f32[3]", "f32[3,?]"},
  });
  refuses({{"SequenceInsert", "seq:f32 i64[2]", "mixes the dtypes"}});
}
