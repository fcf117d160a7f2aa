// Before and after, for the rewrites that remove work or move it.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "core/ops/notation.hpp"
#include "core/rewrites/listing.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"

using namespace bp;
using listing::normalized;
using namespace std::string_literals;

namespace {

const std::string kConv = "x: f32[n,3,h,w]; k: const f32[4,3,3,3]; ";

std::string channels_last(const std::string& text) {
  Graph graph = listing::parse(text);
  const auto before = graph[graph.outputs[0]].facts.shape;
  std::vector<bool> wanted;
  for (const Node& node : graph.nodes) wanted.push_back(node.def->is(kSpatial));
  to_channels_last(graph, wanted);
  CHECK(graph[graph.outputs[0]].facts.shape == before);
  return listing::formula(graph);
}

std::string decomposed(const std::string& text) {
  Graph graph = listing::parse(text);
  const Node whole = graph.nodes.back();
  graph.nodes = decompose(graph, whole);
  for (const Node& part : graph.nodes) CHECK((part.decomposed && part.origins == whole.origins));
  return graph.nodes.empty() ? "" : listing::formula(graph);
}

}  // namespace

TEST_CASE("nodes that only pass their input on are removed") {
  for (const char* node : {"Identity(x)", "Dropout(x)", "Cast(x) to=1", "CastLike(x x)", "Mul(1 x)",
                           "Div(x 1)", "Expand(x {1,4})", "Reshape(x {0,4})", "Concat(x) axis=0",
                           "Slice(x {0} {4} {1})", "Pad(x {0,0,0,0})", "Transpose(x) perm=0,1"}) {
    CHECK(normalized("x: f32[n,4]; y = "s + node + "; z = Relu(y)") == "Relu(x)");
  }
  CHECK(normalized("x: f16[n]; y = Cast(x) to=1; z = Cast(y) to=10") == "x");
}

TEST_CASE("nodes that resemble no-ops stay") {
  CHECK(normalized("x: f32[n]; y = Cast(x) to=10; z = Cast(y) to=1") == "Cast(Cast(x))");
  CHECK(normalized("x: f32[4]; y = Slice(x {-1} {-9} {0} {-1})") == "Slice(x)");
  CHECK(normalized("x: f32[n]; y = Div(1 x)") == "Div(1,x)");
  CHECK(normalized("x: f32[n]; one: const f32[1,1]; y = Mul(x one)") == "Mul(x,one)");
  CHECK(normalized("x: f32[n]; t: bool[]; y = Dropout(x 0.5 t)") == "Dropout(x,0.5,t)");
  CHECK(normalized("x: f32[n]; h: f16[n]; y = CastLike(x h)") == "Cast(x)");
}

TEST_CASE("equal nodes are merged and keep both origins, unless they are random") {
  Graph graph = listing::parse("x: f32[n]; a = Add(x 2); b = Add(x 2); y = Sub(a b)");
  normalize(graph);
  CHECK(listing::find(graph, "Add").origins == std::vector{0, 1});
  CHECK(graph.nodes.size() == 2);

  graph =
      listing::parse("x: f32[n]; a = RandomNormalLike(x); b = RandomNormalLike(x); y = Sub(a b)");
  normalize(graph);
  CHECK(graph.nodes.size() == 3);
}

TEST_CASE("a shape is read from the inputs, and keeps no work alive") {
  CHECK(normalized("x: f32[n]; y = Exp(x); s = Shape(y)") == "Shape(x)");
  CHECK(normalized("x: f32[n]; z: f32[m]; y = Concat(x z) axis=0; s = Shape(y)") ==
        "Add(Shape(x),Shape(z))");
  Graph graph = listing::parse("x: f32[n,4]; s = Shape(x) start=1; y = Mul(s {3})");
  normalize(graph);
  CHECK(graph.nodes.empty());
  CHECK(notation::text(graph[graph.outputs[0]].facts) == "i64[1]=12");
}

TEST_CASE("an If on a known condition becomes its branch") {
  for (const int condition : {0, 1}) {
    Graph graph = listing::parse("x: f32[n]; c: const bool[]=" + std::to_string(condition) +
                                 "; y = Abs(x); z = Relu(y)");
    Node& node = graph.nodes[0];
    node.op = "If";
    node.def = find_op("If");
    node.inputs = {1, 0};
    node.captures = 1;
    node.bodies = {listing::parse("v: f32[n]; w = Sin(v)"),
                   listing::parse("v: f32[n]; w = Cos(v)")};
    infer_graph(graph);
    normalize(graph);
    CHECK(listing::formula(graph) == (condition != 0 ? "Relu(Sin(x))" : "Relu(Cos(x))"));
  }
}

TEST_CASE("elements of a sequence that was just split come from one Split") {
  Graph graph = listing::parse(
      "x: f32[n,5]; two: const i64[]=2; last: const i64[]=-1; first: const i64[]=0;"
      "s = SplitToSequence(x two) axis=1; a = SequenceAt(s first); b = SequenceAt(s last);"
      "y = Concat(a b) axis=1");
  normalize(graph);
  CHECK(listing::formula(graph) == "Concat(Split(x),Split(x))");
  CHECK(graph.nodes.size() == 2);
  CHECK(notation::text(graph[graph.outputs[0]].facts) == "f32[n,3]");
}

TEST_CASE("an Expand is dropped if a broadcast repeats it, and else done as late as is cheap") {
  const std::string expanded = "m: f32[1,4]; e = Expand(m {3,4}); ";
  CHECK(normalized(expanded + "x: f32[3,4]; y = Add(x e)") == "Add(x,m)");
  CHECK(normalized(expanded + "x: f32[1,4]; y = Add(x e)") == "Add(x,Expand(m))");
  CHECK(normalized(expanded + "y = Mul(e 2)") == "Expand(Mul(m,2))");
}

TEST_CASE("transposes merge and cancel, also through a view") {
  const std::string moved = "x: f32[2,3,4,5]; t = Transpose(x) perm=0,3,1,2; ";
  CHECK(normalized(moved + "y = Transpose(t) perm=0,2,3,1") == "x");
  CHECK(normalized(moved + "y = Transpose(t) perm=0,3,1,2") == "Transpose(x)");
  CHECK(normalized(moved + "r = Reshape(t {2,5,12}); y = Transpose(r) perm=0,2,1") == "x");
  CHECK(normalized(moved + "r = Reshape(t {2,12,5}); y = Transpose(r) perm=0,2,1") ==
        "Transpose(Transpose(x))");
  CHECK(normalized("x: f32[n,4,1,1]; y = Transpose(x) perm=0,2,3,1") == "x");
}

TEST_CASE("a transposed weight is left to Gemm") {
  Graph graph =
      listing::parse("x: f32[n,m,9]; w: const f32[8,9]; t = Transpose(w); y = MatMul(x t)");
  normalize(graph);
  CHECK(listing::formula(graph) == "Gemm(x,w)");
  CHECK(listing::find(graph, "Gemm").get_int("transB") == 1);
  CHECK(notation::text(graph[graph.outputs[0]].facts) == "f32[n,m,8]");
}

TEST_CASE("a batch norm and per-channel constants fold into Conv") {
  const std::string conv = kConv + "c = Conv(x k); a, b, m, v: const f32[4]; p: const f32[4,1,1];";
  CHECK(normalized(conv + "y = BatchNormalization(c a b m v)").starts_with("Conv(x,c,"));
  CHECK(normalized(conv + "s = Mul(p c); y = Add(s p)").starts_with("Conv(x,c,"));
  CHECK(normalized(conv + "y = Sub(p c)") == "Sub(p,Conv(x,k))");
  CHECK(normalized(conv + "y = Mul(c a)") == "Mul(Conv(x,k),a)");
  CHECK(normalized(conv + "s = Mul(c p); y = Add(s c)") == "Add(Mul(Conv(x,k),p),Conv(x,k))");
}

TEST_CASE("only zero padding of the image folds into Conv") {
  const auto padded = [](const char* pad) {
    return kConv + "p = " + pad + "; y = Conv(p k) pads=1,0,0,0";
  };
  Graph graph = listing::parse(padded("Pad(x {0,0,1,2,0,0,3,4})"));
  normalize(graph);
  CHECK(listing::formula(graph) == "Conv(x,k)");
  CHECK(std::ranges::equal(graph.nodes[0].get_ints("pads"), Shape{2, 2, 3, 4}));
  CHECK(graph.nodes[0].origins.size() == 2);
  for (const char* pad : {"Pad(x {1,1} 1 {2})", "Pad(x {1,1} - {2}) mode=edge",
                          "Pad(x {1,1} - {0})", "Pad(x {1,-1} - {2})"}) {
    CHECK(normalized(padded(pad)).starts_with("Conv(Pad("));
  }
}

TEST_CASE("channels stay last between spatial nodes") {
  const std::string conv = kConv + "c = Conv(x k); p: const f32[4,1,1]; z: const u8[]=0; ";
  const std::string last = "Conv'(Transpose(x),k)";
  CHECK(channels_last(conv + "y = Relu(c)") == "Transpose(Relu(" + last + "))");
  CHECK(channels_last(conv + "y = Mul(c p)") == "Transpose(Mul(" + last + ",p))");
  CHECK(channels_last(conv + "y = GlobalAveragePool(c)") == "GlobalAveragePool'(" + last + ")");
  CHECK(channels_last(conv + "y = ReduceMean(c {2,3}) keepdims=0") == "ReduceMean(" + last + ")");
  CHECK(channels_last(conv + "y = Transpose(c) perm=0,2,3,1") == last);
  for (const char* node :
       {"Clip(c 0 6)", "Concat(c c) axis=1", "Slice(c {1} {3} {1})", "Pad(c {0,0,1,1,0,0,1,1})",
        "QuantizeLinear(c 0.5 z)", "Cast(c) to=10"}) {
    CHECK(channels_last(conv + "y = " + node).starts_with("Transpose("));
  }
  CHECK(channels_last(conv + "y = ReduceMax(c {3}) keepdims=0") ==
        "ReduceMax(Transpose(" + last + "))");
}

TEST_CASE("tokens that are viewed as an image have their channels last already") {
  const std::string image =
      "x: f32[n,12,3]; k: const f32[4,3,3,3]; t = Transpose(x) perm=0,2,1;"
      "i = Reshape(t {0,3,3,4});";
  CHECK(channels_last(image + "y = Conv(i k)") == "Transpose(Conv'(x,k))");
  CHECK(channels_last(image + "r = Relu(i); y = Conv(r k)") == "Transpose(Conv'(Relu(x),k))");
}

TEST_CASE("transposes on either side of a view become one") {
  const std::string patches = "x: f32[n,3,6,8]; k: const f32[4,3,3,3]; c = Conv(x k);";
  CHECK(
      channels_last(patches + "v = Reshape(c {0,4,2,2,3,2}); y = Transpose(v) perm=0,3,5,2,4,1") ==
      "Transpose(Conv'(Transpose(x),k))");
  // This view cuts across the axes.
  CHECK(channels_last(patches + "v = Reshape(c {0,4,3,8}); y = Transpose(v) perm=0,3,1,2") ==
        "Transpose(Transpose(Conv'(Transpose(x),k)))");
}

TEST_CASE("a decomposition writes the node's outputs and keeps its origins") {
  CHECK(decomposed("a, b, c: f32[4,4]; y = Gemm(a b c) transB=1") ==
        "Add(MatMul(a,Transpose(b)),c)");
  CHECK(decomposed("x: f32[n,4]; y = Softmax(x)") ==
        "Div(Exp(Sub(x,ReduceMax(x))),ReduceSum(Exp(Sub(x,ReduceMax(x)))))");
  CHECK(decomposed("a, b, c: f32[n]; y = Mean(a b c)") == "Div(Add(Add(a,b),c),3)");
  CHECK(decomposed("x: f32[n]; y = Sum(x)") == "x");
  CHECK(decomposed("x: f32[n]; y = Exp(x)").empty());
}

TEST_CASE("a decomposition whose terms nearly cancel is widened") {
  CHECK(decomposed("x: bf16[n]; y = Sigmoid(x)") == "Cast(Div(1,Add(Exp(Mul(Cast(x),-1)),1)))");
  CHECK(decomposed("x: f16[n]; y = Gelu(x)").starts_with("Cast("));
  CHECK(decomposed("a, b: bf16[n]; y = GeGLU(a b)") == "Mul(Gelu(a),b)");
}

TEST_CASE("each reader of a dequantised activation gets its own DequantizeLinear") {
  Graph graph = listing::parse(
      "q: u8[n,4,h,w]; k: const f32[4,4,1,1]; x = DequantizeLinear(q 0.5); c = Conv(x k);"
      "s = Mul(x x); y = Add(c s)");
  const auto count = [&] { return std::ranges::count(graph.nodes, "DequantizeLinear", &Node::op); };
  normalize(graph);
  CHECK(count() == 2);
  std::vector<bool> wanted;
  for (const Node& node : graph.nodes) wanted.push_back(node.op == "Conv");
  to_channels_last(graph, wanted);
  CHECK(count() == 2);
}

TEST_CASE("a long chain is rewritten without deep recursion") {
  constexpr int kLinks = 10000;
  std::string text = "x: f32[n,m];";
  for (int i = 0; i < kLinks; ++i) text += "x = Transpose(x); x = Identity(x);";
  CHECK(normalized(text) == "x");
}

TEST_CASE("only the row that is read is computed") {
  const std::string layer =
      "x: f32[n,s,8]; w: const f32[8,8]; b: const f32[8]; first: const i64[]=0;"
      "r = Exp(x); h = MatMul(r w); h = Add(h b); h = Add(h r);";
  CHECK(normalized(layer + "y = Gather(h first) axis=1") ==
        "Add(Add(MatMul(Exp(Gather(x,[0])),w),b),Exp(Gather(x,[0])))");
  CHECK(normalized(layer + "y = Gather(h first) axis=2").starts_with("Gather("));
  CHECK(normalized(layer + "h = Softmax(h) axis=1; y = Gather(h first) axis=1")
            .starts_with("Gather("));
  CHECK(normalized(layer + "y = Gather(h first) axis=1; y = Add(y h)").starts_with("Add(Gather("));
}
