#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "core/route/scene.hpp"

using namespace scene;

TEST_CASE("single ops take attributes, optional inputs and several outputs") {
  const bp::Runtime runtime;
  const bp::Tensor x = tensor({2, 2}, {1, 2, 3, 4});
  CHECK(runtime.op("Add", {x, tensor({2}, {10, 20})}).to_vector<float>() == Floats{11, 22, 13, 24});
  CHECK(runtime.op("Add", {tensor({1, 1}, {1}), tensor({1}, {2})}).to_vector<float>() == Floats{3});
  CHECK(runtime.op("Transpose", {x}, {{"perm", {1, 0}}}).to_vector<float>() == Floats{1, 3, 2, 4});
  CHECK(runtime.op("Transpose", {x}, {{"perm", {0, 1}}}).to_vector<float>() == Floats{1, 2, 3, 4});
  CHECK(runtime.op("Clip", {x, bp::Tensor(), tensor({}, {2})}).to_vector<float>() ==
        Floats{1, 2, 2, 2});
  CHECK(runtime.op("Split", {x}, {{"num_outputs", 2}}, 2)[1].to_vector<float>() == Floats{3, 4});
  CHECK(runtime.op("Shape", {x}).to_vector<int64_t>() == bp::Shape{2, 2});
}

TEST_CASE("a wrong single op is refused with the cause") {
  const bp::Runtime runtime;
  const bp::Tensor x = tensor({2}, {1, 2});
  CHECK_THROWS_WITH(runtime.op("Plus", {x, x}), ContainsSubstring("Plus"));
  CHECK_THROWS_WITH(runtime.op("Add", {x}), ContainsSubstring("Add"));
  CHECK_THROWS_WITH(runtime.op("Add", {x, tensor({3}, {1, 2, 3})}), ContainsSubstring("broadcast"));
  CHECK_THROWS_WITH(runtime.op("Relu", {x}, {{"slope", 0.5}}), ContainsSubstring("slope"));
}

TEST_CASE("R5: a rerouted result lands on its inputs' device") {
  const bp::Runtime runtime = with_sim({{"sim.devices", "2"}, {"sim.ops", "MatMul"}});
  const bp::Tensor x = tensor({2, 2}, {1, -2, 3, -4}).to(runtime.device("sim:1"));
  const bp::Tensor flat = bp::Tensor::from<int64_t>({4}, {1});
  for (const bp::Tensor& result :
       {runtime.op("Relu", {x}), runtime.op("MatMul", {x, x}), runtime.op("Reshape", {x, flat})}) {
    CHECK(result.device() == "sim:1");
  }
  CHECK(runtime.op("Relu", {x}).to_vector<float>() == Floats{1, 0, 3, 0});
}

TEST_CASE("V6: any thread works, and inputs on two devices fail before any kernel runs") {
  const bp::Runtime runtime = with_sim({{"sim.devices", "2"}, {"sim.fault", "crash:Add"}});
  const bp::Tensor x = tensor({1}, {2});
  const bp::Tensor second = x.to(runtime.device("sim:1"));
  CHECK_THROWS_WITH(runtime.op("Add", {x.to(runtime.device("sim:0")), second}),
                    ContainsSubstring("two devices, sim:0 and sim:1"));
  CHECK_THROWS_WITH(runtime.op("Add", {x, second}),
                    ContainsSubstring("two devices, cpu:0 and sim:1"));
  Floats result;
  std::thread([&] { result = runtime.op("Neg", {second}).to_vector<float>(); }).join();
  CHECK(result == Floats{-2});
}

TEST_CASE("V5: a ragged tensor stays on its device through an op, rerouted or not") {
  const bp::Runtime runtime = with_sim({{"sim.ops", GENERATE("MatMul", "EmbeddingBag")}});
  const bp::Device device = runtime.device(GENERATE("sim", "reference"));
  const bp::Tensor table = tensor({3, 1}, {1, 10, 100}).to(device);
  const auto bags = bp::RaggedTensor(bp::Tensor::from<int64_t>({0, 2, 1}, {3}),
                                     bp::Tensor::from<int64_t>({0, 2, 2, 3}, {4}))
                        .to(device);
  const auto pooled = [&](const char* mode) {
    return runtime.op("EmbeddingBag", {table, bags}, {{"mode", mode}});
  };
  CHECK(pooled("sum").device() == device.name());
  CHECK(pooled("sum").to_vector<float>() == Floats{101, 0, 10});
  CHECK(pooled("mean").to_vector<float>() == Floats{50.5, 0, 10});
  CHECK(pooled("max").to_vector<float>() == Floats{100, 0, 10});
}
