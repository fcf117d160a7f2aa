// The kit's own rules. The plugins' tests compare what is built on it with reference.
#include <backplane/kit/library.hpp>
#include <backplane/kit/qdq.hpp>
#include <backplane/kit/walk.hpp>
#include <backplane/kit/window.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "kit/graph.hpp"

namespace kit {
namespace {

using bp::Shape;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("a walk merges axes, and visits any range as broadcasting does") {
  const Shape shape = {2, 3, 1, 2, 2};
  const bp::Walk walk(shape, {bp::dense_strides(shape), bp::broadcast_strides({3, 1, 1, 1}, 5)});
  CHECK((walk.inner().size == 4 && walk.outer().size() == 2 && walk.rows() == 6));
  size_t next = 3;
  walk.for_each(3, 22, [&](const bp::Walk::Offsets& at, size_t position, size_t count) {
    CHECK(position == std::exchange(next, next + count));
    CHECK(at == bp::Walk::Offsets{int64_t(position), int64_t(position / 4 % 3), 0});
  });
  CHECK(next == 22);
  CHECK(bp::Walk({2, 0}, {{0, 1}}).rows() == 0);
}

TEST_CASE("auto_pad puts an odd pixel of padding at the end that it names") {
  const auto padding = [](const char* op, int64_t x, int64_t y, const char* mode) {
    Graph g;
    g.node(op, {g.value({1, 1, x}), g.value({1, 1, 3})}, g.value({1, 1, y}));
    g.set("strides", {2});
    g.set("pads", {2, 1});
    g.set("auto_pad", {}, mode);
    const bp::Window window{bp::Call(g.call())};
    return Shape{window.width().before, window.width().after};
  };
  CHECK(padding("Conv", 6, 3, "SAME_UPPER") == Shape{0, 1});
  CHECK(padding("Conv", 6, 3, "SAME_LOWER") == Shape{1, 0});
  CHECK(padding("Conv", 6, 2, "VALID") == Shape{0, 0});
  CHECK(padding("Conv", 6, 4, "NOTSET") == Shape{2, 1});
  CHECK(padding("ConvTranspose", 3, 6, "SAME_LOWER") == Shape{1, 0});
}

TEST_CASE("a chain passes views, and stops at another domain or a value needed elsewhere") {
  Graph g;
  const int32_t view =
      g.node("Flatten", {g.node("Neg", {g.value({2})}, g.value({2}))}, g.value({2, 1}));
  const int32_t custom = g.node("Relu", {view}, g.value({2, 1}), "com.example");
  g.node("Add", {custom, custom}, g.value({2, 1}));
  const bp::Call call(g.call());
  const bp::Matcher matcher(call);
  CHECK(!matcher.step(matcher.start(0), "Relu"));
  CHECK(!matcher.step(matcher.start(0)));
  CHECK(matcher.step(matcher.start(0), "Relu", "com.example").value().chain.nodes ==
        Indices{0, 1, 2});
  CHECK(!matcher.residual(matcher.start(2)));
  g.values[view]->flags = BP_VALUE_OUTPUT;
  CHECK(!matcher.step(matcher.start(0), "Relu", "com.example"));
}

TEST_CASE("codes are read around an op only if their scale is a positive constant") {
  Graph g;
  float scale = 0.5;
  int8_t zero = -3;
  const Indices inputs = {g.value({4}, BP_I8), g.value({}, BP_F32, &scale),
                          g.value({}, BP_I8, &zero)};
  const int32_t y =
      g.node("Relu", {g.node("DequantizeLinear", inputs, g.value({4}))}, g.value({4}));
  g.node("QuantizeLinear", {y, inputs[1]}, g.value({4}, BP_U8));
  const bp::Call call(g.call());
  const bp::Matcher matcher(call);
  bp::Chain chain = matcher.start(1);
  const auto x = take_dequantize(matcher, matcher.node(1).input(0), chain.nodes);
  CHECK(per_tensor(matcher, x.value()) == std::pair(0.5F, -3));
  scale = -1;
  CHECK(!take_quantize(matcher, chain));
  scale = 2;
  CHECK(per_tensor(matcher, take_quantize(matcher, chain).value()) == std::pair(2.0F, 0));
  CHECK(chain.nodes == Indices{1, 0, 2});
}

TEST_CASE("half floats are widened exactly") {
  const auto widened = [](bp::DType dtype, uint16_t bits) { return to_float(dtype, &bits); };
  CHECK(widened(bp::DType::f16, 0xc100) == -2.5F);
  CHECK(widened(bp::DType::f16, 0x0001) == 0x1p-24F);
  CHECK(widened(bp::DType::bf16, 0x3fc0) == 1.5F);
  CHECK(widened(bp::DType::bf16, 0xff80) == -INFINITY);
  CHECK(std::isnan(widened(bp::DType::f16, 0x7e00)));
}

TEST_CASE("a library says where it was sought, and which function it lacks") {
  struct Math {
    bp::Library library{"libm.so.6", {"/absent/libm.so.6", "libm.so.6"}};
    BACKPLANE_FUNCTION(sqrtf);
  };
  CHECK(bp::load_once<Math>().sqrtf(9) == 3);
  CHECK_THROWS_WITH(Math().library.find<void()>("acme"), "libm.so.6 is too old: it lacks acme");
  CHECK_THROWS_WITH(
      bp::Library("libacme.so", {"/absent/libacme.so", "libacme.so"}),
      ContainsSubstring("cannot load libacme.so; looked in /absent, LD_LIBRARY_PATH"));
}

}  // namespace
}  // namespace kit
