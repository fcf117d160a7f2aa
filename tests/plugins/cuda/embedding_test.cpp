// The cuda plugin inside an application that uses CUDA itself, on the host build.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <backplane/backplane.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "conformance/model_builder.hpp"

namespace {

namespace bp = backplane;
using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;

bp::Runtime host_runtime(bp::Options options = {}) {
  options.emplace_back("plugin", HOST_BUILD);
  options.emplace_back("strict", "on");
  return bp::Runtime(options);
}

bp::Model parse(const bp::builder::Graph& graph) {
  const std::string bytes = graph.model();
  return bp::Model::parse(bytes.data(), bytes.size());
}

/// For rows [a, b]: |max([a + 3b + 10, 2a + 4b - 20], 0) - 1|, in three launches.
bp::Model layer() {
  bp::builder::Graph g;
  auto y = g.op("MatMul", {g.input("x", BP_F32, {"rows", 2}), g.floats({2, 2}, {1, 2, 3, 4})});
  y = g.op("Relu", {g.op("Add", {y, g.floats({2}, {10, -20})})});
  g.output(g.op("Abs", {g.op("Sub", {y, g.floats({1}, {1})})}));
  return parse(g);
}

bp::Inputs row(float a, float b) { return {{"x", bp::Tensor::from<float>({a, b}, {1, 2})}}; }

/// Counts the stand-in's calls while it lives.
class CallLog {
 public:
  CallLog() {
    close(mkstemp(path_.data()));
    setenv("HOST_CUDA_LOG", path_.c_str(), 1);
  }
  CallLog(const CallLog&) = delete;
  CallLog& operator=(const CallLog&) = delete;
  ~CallLog() {
    unsetenv("HOST_CUDA_LOG");
    unlink(path_.c_str());
  }

  int count(const std::string& prefix) const {
    std::ifstream file(path_);
    int found = 0;
    for (std::string line; std::getline(file, line);) found += line.starts_with(prefix) ? 1 : 0;
    return found;
  }

 private:
  std::string path_ = "/tmp/backplane-cuda-XXXXXX";
};

/// The application's own use of a device, which is current while this lives.
class Application {
 public:
  explicit Application(int device) : device_(device) {
    REQUIRE(cuInit(0) == CUDA_SUCCESS);
    REQUIRE(cuDevicePrimaryCtxRetain(&context_, device) == CUDA_SUCCESS);
    REQUIRE(cuCtxPushCurrent(context_) == CUDA_SUCCESS);
    REQUIRE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    REQUIRE(cuMemAlloc(&memory_, kFloats * sizeof(float)) == CUDA_SUCCESS);
  }
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;
  ~Application() {
    cuMemFree(memory_);
    cuStreamDestroy(stream);
    cuCtxPopCurrent(nullptr);
    cuDevicePrimaryCtxRelease(device_);
  }

  bool is_current() const {
    CUcontext current = nullptr;
    return cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == context_;
  }
  /// Queues a copy of `values`, which must outlive it, to an address that is aligned to 4 only.
  void* put(const Floats& values) const {
    const CUdeviceptr odd = memory_ + sizeof(float);
    REQUIRE(cuMemcpyHtoDAsync(odd, values.data(), values.size() * sizeof(float), stream) ==
            CUDA_SUCCESS);
    return reinterpret_cast<void*>(odd);  // NOLINT(performance-no-int-to-ptr)
  }

  static constexpr int64_t kFloats = 64;
  CUstream stream = nullptr;

 private:
  int device_;
  CUcontext context_ = nullptr;
  CUdeviceptr memory_ = 0;
};

}  // namespace

TEST_CASE("listing devices opens none") {
  const CallLog log;
  const bp::Runtime runtime = host_runtime();
  CHECK(runtime.devices("cuda").size() == 2);
  CHECK(runtime.device("cuda:1").info().memory_total > 0);
  CHECK_THAT(runtime.report(), ContainsSubstring("cuda:1"));
  CHECK(log.count("context") == 0);
}

TEST_CASE("device 1 works from new threads, and device 0 stays closed") {
  const CallLog log;
  const bp::Program program = host_runtime().compile(layer(), "cuda:1");
  std::vector<int> right(4);
  std::vector<std::thread> threads;
  for (int& count : right) {
    threads.emplace_back([&] {
      for (float a = 0; a < 10; ++a) {  // NOLINT(bugprone-float-loop-counter)
        count += program.run(row(a, 10))[0].to_vector<float>() == Floats{a + 39, (2 * a) + 19};
      }
      CUcontext left = nullptr;
      if (cuCtxGetCurrent(&left) != CUDA_SUCCESS || left != nullptr) count = -1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(right == std::vector<int>(4, 10));
  CHECK(log.count("context 0") == 0);
  CHECK(log.count("spoiled") == 0);
}

TEST_CASE("the caller's current device is left as it was") {
  const Application application(0);
  {
    const bp::Program program = host_runtime().compile(layer(), "cuda:1");
    CHECK(program.run(row(1, 2))[0].to_vector<float>() == Floats{16, 1});
    CHECK(application.is_current());
  }
  CHECK(application.is_current());
}

TEST_CASE("tensors cross between devices by a peer copy, and only when asked") {
  const CallLog log;
  const bp::Runtime runtime = host_runtime();
  const bp::Tensor first = bp::Tensor::from<float>({1, -2}, {2}).to(runtime.device("cuda:0"));
  const bp::Tensor second = runtime.op("Neg", {first}).to(runtime.device("cuda:1"));
  CHECK(runtime.op("Add", {second, second}).to_vector<float>() == Floats{-2, 4});
  CHECK(log.count("peer copy") == 1);
  const int launches = log.count("launch");
  CHECK_THROWS_WITH(runtime.op("Add", {first, second}),
                    ContainsSubstring("cuda:0") && ContainsSubstring("cuda:1"));
  CHECK(log.count("launch") == launches);
}

TEST_CASE("a run on the application's stream and buffer follows its queued work") {
  const Application application(1);
  const bp::Runtime runtime = host_runtime();
  const bp::Device device = runtime.device("cuda:1");
  bp::Context context(runtime.compile(layer(), "cuda:1"));
  context.use_stream(device, application.stream);
  for (const float a : {1.0F, 2.0F, 3.0F, 4.0F}) {
    const Floats x{a, 10};
    const auto wrapped = bp::Tensor::wrap(application.put(x), bp::DType::f32, {1, 2}, device);
    CHECK(context.run({{"x", wrapped}})[0].to_vector<float>() == Floats{a + 39, (2 * a) + 19});
  }
}

TEST_CASE("kernels that load several elements at once accept an unaligned buffer") {
  const Application application(0);
  const bp::Runtime runtime = host_runtime();
  const bp::Device device = runtime.device("cuda:0");
  const Floats values{1, 3, 1, 3, 1, 3, 1, 3};
  void* odd = application.put(values);
  REQUIRE(cuStreamSynchronize(application.stream) == CUDA_SUCCESS);
  const auto x = [&](const bp::Shape& shape) {
    return bp::Tensor::wrap(odd, bp::DType::f32, shape, device);
  };
  CHECK(
      runtime.op("LayerNormalization", {x({8}), x({8})}, {{"epsilon", 0.0F}}).to_vector<float>() ==
      Floats{-1, 3, -1, 3, -1, 3, -1, 3});
  CHECK(runtime.op("Concat", {x({4}), x({4})}, {{"axis", 0}}).to_vector<float>() == values);
  const bp::Tensor head = x({1, 1, 1, 8});
  CHECK(runtime.op("Attention", {head, head, head}).to_vector<float>() == values);
  CHECK(runtime.op("Conv", {x({1, 1, 4}), x({1, 1, 2})}).to_vector<float>() == Floats{10, 6, 10});
}

TEST_CASE("a stream or buffer that is not the device's is refused") {
  const Application application(0);
  const bp::Runtime runtime = host_runtime();
  Floats host{1, 2};
  void* buffer = application.put(host);
  const auto wrap = [&](void* data, int64_t count, const char* device) {
    return bp::Tensor::wrap(data, bp::DType::f32, {count}, runtime.device(device));
  };
  CHECK_THROWS_WITH(wrap(buffer, 2, "cuda:1"), ContainsSubstring("of CUDA device 0"));
  CHECK_THROWS_WITH(wrap(host.data(), 2, "cuda:0"), ContainsSubstring("not to CUDA device memory"));
  CHECK_THROWS_WITH(wrap(buffer, Application::kFloats, "cuda:0"),
                    ContainsSubstring("past the end"));
  bp::Context context(runtime.compile(layer(), "cuda:1"));
  CHECK_THROWS_WITH(context.use_stream(runtime.device("cuda:1"), application.stream),
                    ContainsSubstring("another device"));
  REQUIRE(cuStreamSynchronize(application.stream) == CUDA_SUCCESS);
}

TEST_CASE("a repeated shape is replayed as a graph, unless that is turned off") {
  for (const std::string graphs : {"on", "off"}) {
    const CallLog log;
    bp::Context context(host_runtime({{"cuda.graphs", graphs}}).compile(layer(), "cuda"));
    const bp::Inputs taller{{"x", bp::Tensor::from<float>({0, 0, 0, 10}, {2, 2})}};
    for (int run = 0; run < 10; ++run) {
      const auto a = static_cast<float>(run);
      CHECK(context.run(row(a, 10))[0].to_vector<float>() == Floats{a + 39, (2 * a) + 19});
      if (run == 5) CHECK(context.run(taller)[0].to_vector<float>() == Floats{9, 1, 39, 19});
    }
    CHECK((graphs == "on" ? log.count("graph") >= 5 : log.count("graph") == 0));
    CHECK(log.count("spoiled") == 0);
  }
}

TEST_CASE("an index out of range fails its run and no other, replayed or not") {
  bp::builder::Graph g;
  const auto picked = g.op("Gather", {g.floats({3}, {5, 6, 7}), g.input("i", BP_I64, {1})});
  g.output(g.op("Neg", {g.op("Abs", {g.op("Neg", {picked})})}));
  const bp::Program program = host_runtime().compile(parse(g), "cuda");
  const auto pick = [&](int64_t i) {
    return program.run({{"i", bp::Tensor::from<int64_t>({i}, {1})}})[0].to_vector<float>();
  };
  for (int round = 0; round < 3; ++round) {
    CHECK_THROWS_WITH(pick(3), ContainsSubstring("out of range"));
    CHECK(pick(-1) == Floats{-7});
    CHECK(pick(0) == Floats{-5});
    CHECK(pick(1) == Floats{-6});
  }
}

TEST_CASE("a child process gets a clear error") {
  const bp::Program program = host_runtime().compile(layer(), "cuda");
  program.run(row(1, 2));
  const pid_t child = fork();
  if (child == 0) {
    try {
      program.run(row(1, 2));
    } catch (const bp::Error& error) {
      _exit(std::string(error.what()).find("fork") == std::string::npos ? 2 : 0);
    }
    _exit(1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
