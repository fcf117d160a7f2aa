// Ops that make each element from its position.
#include <bit>
#include <random>

#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

void one_hot(bp::Call& call) {
  const bp::Value y = call.output(0);
  const bp::AxisSplit split = split_at(y, call.get_int("axis"));
  stream_of(call).for_each<Kernel::one_hot>(
      {source(call.input(0)), call.input(2).data(), y.data(), count_of(y),
       static_cast<int64_t>(split.length), static_cast<int64_t>(split.inner), width_of(y)},
      count_of(y));
}

void eye_like(bp::Call& call) {
  const bp::Value y = call.output(0);
  stream_of(call).for_each<Kernel::eye>({sink(y), count_of(y), y.dim(1), call.get_int("k")},
                                        count_of(y));
}

uint64_t seed_of(const bp::Call& call) {
  if (call.attribute("seed") != nullptr) return std::bit_cast<uint32_t>(call.get_float("seed"));
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

void draw(bp::Call& call, Distribution distribution, const char* a, const char* b) {
  const bp::Value y = call.output(0);
  stream_of(call).for_each<Kernel::draw>(
      {source(call.input(0)), sink(y), count_of(y), seed_of(call), call.get_float(a),
       call.get_float(b), distribution},
      count_of(y));
}

void uniform(bp::Call& call) { draw(call, Distribution::uniform, "low", "high"); }
void normal(bp::Call& call) { draw(call, Distribution::normal, "mean", "scale"); }
void bernoulli(bp::Call& call) { draw(call, Distribution::bernoulli, "", ""); }

}  // namespace

void declare_generators(bp::Plugin& plugin) {
  plugin.op("Bernoulli", kReals, bernoulli).types(kEverything);
  plugin.op("EyeLike", kEverything, eye_like).types(kEverything);
  plugin.op("OneHot", kIndices | bp::DTypes{bp::DType::f32}, one_hot).types(kMovable);
  plugin.op("RandomNormal", kReals, normal);
  plugin.op("RandomNormalLike", kEverything, normal).types(kReals);
  plugin.op("RandomUniform", kReals, uniform);
  plugin.op("RandomUniformLike", kEverything, uniform).types(kReals);
}

}  // namespace bp_cuda
