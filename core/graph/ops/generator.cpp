// Ops that make a tensor from a shape, a few numbers, or chance.
#include <cmath>

#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

void constant_of_shape(Inference& in) {
  const auto found = in.node.attributes.find("value");
  const Constant* value =
      found == in.node.attributes.end() ? nullptr : std::get<ConstantPtr>(found->second).get();
  in.output().dtype = value != nullptr ? value->dtype : DType::f32;
  in.require(value == nullptr || element_count(value->shape) == 1, "value must have one element");
  in.set(0, in.list(0));
  if (const std::optional<Shape> shape = in.small_shape()) {
    const float zero = 0;
    const Bytes bytes = value != nullptr ? value->load() : Bytes{&zero, sizeof zero, nullptr};
    in.pick(0, tensor_facts(in.output().dtype, {}, bytes.data), Shape(element_count(*shape)));
  }
}

void integer_range(Inference& in) {
  const Dim start = in.scalar(0);
  const Dim delta = in.scalar(2);
  in.require(delta != 0, "delta is 0");
  if (!delta.is_constant()) return in.set(0, unknown_shape(1));
  const Dim length = ceil_div(in.scalar(1) - start, delta);
  in.set(0, {length.is_constant() ? maximum(length, 0) : length.highest() < 0 ? 0 : length});
  const std::optional<Shape> shape = in.small_shape();
  if (!shape) return;
  Dims& elements = in.output().ints.emplace();
  for (int64_t i = 0; i < (*shape)[0]; ++i) elements.push_back(start + (delta * i));
}

void real_range(Inference& in) {
  const DType dtype = in.output().dtype;
  const double start = in.facts(0).reals->at(0);
  const double delta = in.facts(2).reals->at(0);
  const double span = in.facts(1).reals->at(0) - start;
  const double length = std::ceil((dtype == DType::f64 ? span : rounded(DType::f32, span)) / delta);
  in.require(delta != 0, "delta is 0");
  in.require(length <= kMaxElements, "it would have {} elements", length);
  in.set(0, {static_cast<int64_t>(std::max(length, 0.0))});
  // Small whole numbers come out the same however a kernel accumulates them.
  const auto exact = [](double x) { return x == std::floor(x) && std::abs(x) <= 0x1p16; };
  if (!in.small_shape() || !exact(start) || !exact(delta)) return;
  auto& elements = in.output().reals.emplace();
  for (int i = 0; i < length; ++i) elements.push_back(rounded(dtype, start + (i * delta)));
}

void range(Inference& in) {
  size_t ints = 0;
  size_t reals = 0;
  for (size_t i = 0; i < 3; ++i) {
    in.expect_single(i);
    ints += in.facts(i).ints ? 1 : 0;
    reals += in.facts(i).reals ? 1 : 0;
  }
  if (ints == 3) return integer_range(in);
  if (reals == 3) return real_range(in);
  in.set(0, unknown_shape(1));
}

void like_input(Inference& in) {
  in.output().dtype = in.dtype_attribute("dtype", in.facts(0).dtype);
  same_shape(in);
}

void eye_like(Inference& in) {
  like_input(in);
  in.shape(0, 2);
}

void random(Inference& in) {
  in.output().dtype = in.dtype_attribute("dtype");
  const auto shape = in.node.get_ints("shape");
  in.set(0, Dims(shape.begin(), shape.end()));
}

void multinomial(Inference& in) {
  in.output().dtype = in.dtype_attribute("dtype");
  const Dims& x = in.shape(0, 2);
  in.require(x[1] != 0, "there are no classes to draw from");
  in.set(0, {x[0], in.at_least("sample_size", 0)});
}

constexpr const char* kRandomLike = "input:T -> output:U; T=plain U=float";

constexpr Row kRows[] = {
    {"ConstantOfShape", "input:i64! -> output:T; T=any", "value:tensor", 0, constant_of_shape},
    {"Range", "start:T! limit:T! delta:T! -> output:T; T=float|index|i16", "stash_type:int=1", 0,
     range},
    {"EyeLike", "input:T -> output:U; T=plain U=plain", "dtype:int k:int=0", 0, eye_like},
    {"Bernoulli", "input:T -> output:U; T=float U=plain", "dtype:int seed:float", kRandom,
     like_input},
    {"Multinomial", "input:T -> output:U; T=float U=index",
     "dtype:int=6 sample_size:int=1 seed:float", kRandom, multinomial},
    {"RandomNormal", "-> output:T; T=float",
     "dtype:int=1 mean:float=0 scale:float=1 seed:float shape:ints!", kRandom, random},
    {"RandomUniform", "-> output:T; T=float",
     "dtype:int=1 high:float=1 low:float=0 seed:float shape:ints!", kRandom, random},
    {"RandomNormalLike", kRandomLike, "dtype:int mean:float=0 scale:float=1 seed:float", kRandom,
     like_input},
    {"RandomUniformLike", kRandomLike, "dtype:int high:float=1 low:float=0 seed:float", kRandom,
     like_input},
};

}  // namespace

std::span<const Row> generator_rows() { return kRows; }

}  // namespace bp::ops
