// Before and after, for the patterns that are raised and for their near misses.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "core/rewrites/listing.hpp"
#include "graph/rewrite.hpp"

using namespace bp;
using listing::normalized;

namespace {

bool raises(const std::string& text, const char* op) {
  return normalized(text).find(op) != std::string::npos;
}

const std::string kHeads =
    "q, k, v: f32[b,s,8]; m: f32[b,1,1,s]; keep: bool[b,1,s,s];"
    "Q = Reshape(q {0,0,2,4}); Q = Transpose(Q) perm=0,2,1,3;"
    "K = Reshape(k {0,0,2,4}); K = Transpose(K) perm=0,2,1,3;"
    "V = Reshape(v {0,0,2,4}); V = Transpose(V) perm=0,2,1,3;";

/// An attention block. `before` may change Q, K and V, and `between` the scores S.
std::string attention(const std::string& before, const std::string& between,
                      const std::string& softmax = "S = Softmax(S);") {
  return kHeads + before + "T = Transpose(K) perm=0,1,3,2; S = MatMul(Q T);" + between + softmax +
         "Y = MatMul(S V); Y = Transpose(Y) perm=0,2,1,3; Y = Reshape(Y {0,0,-1})";
}

}  // namespace

TEST_CASE("Gelu is raised wherever its half stands") {
  const std::string gate = "x: f32[n,4]; g = Div(x 1.4142135); g = Erf(g); g = Add(g 1);";
  CHECK(normalized(gate + "y = Mul(x g); y = Mul(y 0.5)") == "Gelu(x)");
  CHECK(normalized(gate + "h = Mul(0.5 x); y = Mul(g h)") == "Gelu(x)");
  CHECK(normalized(gate + "h = Div(g 2); y = Mul(x h)") == "Gelu(x)");
  CHECK_FALSE(raises(gate + "y = Mul(x g); y = Mul(y 0.6)", "Gelu"));
  CHECK_FALSE(raises(gate + "z: f32[n,4]; y = Mul(z g); y = Mul(y 0.5)", "Gelu"));
}

TEST_CASE("the tanh form of Gelu is raised only with its own coefficients") {
  const auto gelu = [](const std::string& argument) {
    return "x: f32[n];" + argument + "g = Tanh(g); g = Add(1 g); h = Mul(x 0.5); y = Mul(h g)";
  };
  Graph graph = listing::parse(
      gelu("g = Pow(x 3); g = Mul(g 0.044715); g = Add(x g); g = Mul(g 0.7978845608);"));
  normalize(graph);
  CHECK(listing::find(graph, "Gelu").get_string("approximate") == "tanh");
  CHECK(graph.nodes[0].origins.size() == 8);
  CHECK(raises(gelu("a = Mul(x 0.044715); a = Mul(a x); a = Add(1 a); g = Mul(x 0.7978845608);"
                    "g = Mul(g a);"),
               "Gelu"));
  CHECK_FALSE(raises(gelu("g = Pow(x 3); g = Mul(g 0.045); g = Add(x g); g = Mul(g 0.7978845608);"),
                     "Gelu"));
}

TEST_CASE("norms are raised with their scale and bias") {
  const auto norm = [](const std::string& centring, const std::string& axes) {
    return "x: f32[n,4,4]; g, b: const f32[4]; " + centring + "v = Pow(d 2); v = ReduceMean(v " +
           axes + "); v = Add(v 0.25); r = Sqrt(v); y = Div(d r); y = Mul(g y); y = Add(y b)";
  };
  const std::string centred = "m = ReduceMean(x {-1}); d = Sub(x m);";
  Graph graph = listing::parse(norm(centred, "{2}"));
  normalize(graph);
  CHECK(listing::formula(graph) == "LayerNormalization(x,g,b)");
  CHECK(graph.nodes[0].get_float("epsilon") == 0.25F);
  CHECK(normalized(norm("d = Relu(x);", "{-1}")) == "Add(RMSNormalization(Relu(x),g),b)");
  CHECK_FALSE(raises(norm(centred, "{1}"), "Normalization"));
  CHECK_FALSE(raises(norm(centred, "{1,2}"), "LayerNormalization"));
}

TEST_CASE("rotation is raised only when both halves of its tables are the same") {
  const auto rotary = [](const std::string& second_half) {
    return attention("f, g: f32[b,1,s,2]; f = Concat(f " + second_half +
                         ") axis=-1; c = Cos(f); n = Sin(f); l = Slice(Q {0} {2} {3});"
                         "h = Slice(Q {2} {4} {3}); h = Neg(h); r = Concat(h l) axis=-1;"
                         "r = Mul(r n); Q = Mul(Q c); Q = Add(Q r);",
                     "");
  };
  CHECK(normalized(rotary("f")) ==
        "Attention(RotaryEmbedding(q,Slice(Cos(Concat(f,f))),Slice(Sin(Concat(f,f)))),k,v)");
  CHECK_FALSE(raises(rotary("g"), "Rotary"));
}

TEST_CASE("attention absorbs its transposes and gathers its scale") {
  Graph graph = listing::parse(attention("Q = Mul(Q 0.5); K = Mul(K 0.5);", "S = Div(S 2);"));
  const size_t nodes = graph.nodes.size();
  normalize(graph);
  CHECK(listing::formula(graph) == "Attention(q,k,v)");
  const Node& node = listing::find(graph, "Attention");
  CHECK(node.get_float("scale") == 0.125F);
  CHECK(node.get_int("q_num_heads") == 2);
  // All but the Transpose and the Reshape that came after it, which are gone.
  CHECK(node.origins.size() == nodes - 2);
}

TEST_CASE("biases and Where masks become one mask") {
  CHECK(normalized(attention("", "S = Add(m S);")) == "Attention(q,k,v,m)");
  CHECK(normalized(attention("p: f32[2,s,s];", "S = Add(S p); S = Add(S m);")) ==
        "Attention(q,k,v,Add(p,m))");
  CHECK(normalized(attention("", "S = Add(S m); S = Mul(S 2);")) == "Attention(q,k,v,Mul(m,2))");
  CHECK(normalized(attention("", "S = Where(keep S -inf);")) == "Attention(q,k,v,keep)");
  CHECK(normalized(attention("", "S = Where(keep -inf S);")) == "Attention(q,k,v,Not(keep))");
  CHECK(normalized(attention("w = Where(keep 0 -inf);", "S = Add(S w);",
                             "S = Softmax(S); N = IsNaN(S); S = Where(N 0 S);")) ==
        "Attention(q,k,v,Where(keep,0,-inf))");
  CHECK(normalized(attention("", "S = Where(keep S -1e9);")) ==
        "Attention(q,k,v,Where(keep,0,-1e+09),-,-,-,Cast(keep))");
  CHECK(normalized(attention("row: f32[b,1,s,1];", "S = Add(S row);")) ==
        "Attention(q,k,v,Expand(row))");
}

TEST_CASE("blocks that Attention would compute differently are left alone") {
  CHECK_FALSE(raises(attention("", "S = Where(keep S -3);"), "Attention"));
  CHECK_FALSE(raises(attention("", "S = Relu(S);"), "Attention"));
  CHECK_FALSE(raises(attention("", "S = Mul(S -1);"), "Attention"));
  CHECK_FALSE(raises(attention("", "", "S = Softmax(S) axis=2;"), "Attention"));
  CHECK_FALSE(raises(attention("", "", "S = Softmax(S); N = IsNaN(S); S = Where(N 1 S);"), "Att"));
  CHECK_FALSE(raises(attention("K: f32[1,2,s,4];", ""), "Attention"));
}

TEST_CASE("a cache's Concat and the repeating of grouped heads move into Attention") {
  const auto repeat = [](const std::string& name) {
    return name + " = Unsqueeze(" + name + " {2}); " + name + " = Expand(" + name + " {3,1,1}); " +
           name + " = Reshape(" + name + " {0,6,-1,4});";
  };
  Graph graph =
      listing::parse(attention("pk, pv: f32[b,2,p,4]; Q: f32[b,6,s,4]; K = Concat(pk K) axis=2;"
                               "V = Concat(pv V) axis=2;" +
                                   repeat("K") + repeat("V"),
                               ""));
  graph.outputs.push_back(listing::find(graph, "Concat").outputs[0]);
  normalize(graph);
  const Node& node = listing::find(graph, "Attention");
  CHECK(listing::formula(graph).starts_with("Attention(Transpose(Q),k,v,-,pk,pv)"));
  CHECK(node.get_int("kv_num_heads") == 2);
  CHECK(graph.outputs[1] == node.outputs[1]);
}

TEST_CASE("heads that were folded into the batch are found") {
  std::string text = "q, k, v: f32[3,5,8];";
  for (const std::string name : {"q", "k", "v"}) {
    text += "t = Reshape(" + name + " {3,5,2,4}); t = Transpose(t) perm=0,2,1,3;" + name +
            " = Reshape(t {6,5,4});";
  }
  text +=
      "k = Transpose(k) perm=0,2,1; S = MatMul(q k); S = Softmax(S); y = MatMul(S v);"
      "y = Reshape(y {3,2,5,4}); y = Transpose(y) perm=0,2,1,3; y = Reshape(y {3,5,8})";
  CHECK(normalized(text) == "Attention(q,k,v)");
}

TEST_CASE("queries, keys and values that are packed together need no Transpose") {
  CHECK(normalized("x: f32[b,s,24]; p = Reshape(x {0,0,3,2,4}); p = Transpose(p) perm=2,0,3,1,4;"
                   "q, k, v = Split(p) num_outputs=3; q = Squeeze(q {0}); k = Squeeze(k {0});"
                   "v = Squeeze(v {0}); k = Transpose(k) perm=0,1,3,2; S = MatMul(q k);"
                   "S = Softmax(S); y = MatMul(S v); y = Transpose(y) perm=0,2,1,3") ==
        "Attention(Split(x),Split(x),Split(x))");
}

TEST_CASE("HardSwish is raised from its definition") {
  const std::string gate = "x: f32[n]; g = Add(x 3); g = Clip(g 0 6);";
  CHECK(normalized(gate + "y = Mul(x g); y = Div(y 6)") == "HardSwish(x)");
  CHECK(normalized(gate + "g = Div(g 6); y = Mul(g x)") == "HardSwish(x)");
  CHECK_FALSE(raises(gate + "y = Mul(x g)", "HardSwish"));
  CHECK_FALSE(raises("x: f32[n]; g = HardSigmoid(x); y = Mul(x g)", "HardSwish"));
}
