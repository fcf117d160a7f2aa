// Running out of memory, in the host or in a plugin, and not using more of it over time.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <optional>
#include <random>

#include "conformance/model_builder.hpp"
#include "host.hpp"

using namespace backplane;
using namespace host;

namespace {

using Step = std::function<void()>;

/// Makes one failure happen, the one of a given number.
struct Switch {
  std::function<void(size_t)> arm;
  std::function<bool()> disarm;
};

/// Runs `step` with the switch armed. It may work around the failure or report it; either way it
/// must work the next time. Returns whether the step got as far as the failure.
bool survive(const Step& step, const Switch& failure, size_t number, const std::string& label) {
  failure.arm(number);
  try {
    step();
    return !failure.disarm();
  } catch (const Error& error) {
    expect(!failure.disarm(), label + " failed before its turn: " + error.what());
    expect(error.status() == BP_OUT_OF_MEMORY, label + " blames something else: " + error.what());
  } catch (const std::bad_alloc&) {  // From this program's own side of the C API.
    failure.disarm();
  }
  try {
    step();
  } catch (const Error& error) {
    expect(false, label + " fails again: " + error.what());
  }
  return true;
}

/// An application's whole use of a device, as steps.
class Session {
 public:
  static constexpr std::array kSteps = {"first use",  "eager op",  "compile", "first run",
                                        "second run", "new shape", "plan"};
  /// The steps before this one change the runtime itself, and the rest only their program.
  static constexpr size_t kCompile = 2;

  Session(Runtime runtime, std::string device)
      : runtime_(std::move(runtime)), device_(std::move(device)) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    program_ = {};
    runtime_.trim();
  }

  void take(size_t step) {
    switch (step) {
      case 0: operand_ = Tensor::from<float>({-1, 2}, {2}).to(runtime_.device(device_)); break;
      case 1: run_eager_op(); break;
      case kCompile: program_ = runtime_.compile(model(), device_); break;
      case 3:
      case 4: run(2); break;
      case 5: run(5); break;
      default: program_.plan().report();
    }
  }

 private:
  void run(int64_t length) const {
    if (!runs_right(program_, 1, length)) expect(false, "a wrong result");
  }
  void run_eager_op() const {
    const bp_tensor* operand = operand_.get();
    bp_tensor* result = nullptr;
    detail::check(bp_op_run(runtime_.get(), "Abs", nullptr, 0, &operand, 1, &result, 1));
    const Tensor y(result);
    const std::vector<float> elements = y.to_vector<float>();
    if (elements.at(0) != 1 || elements.at(1) != 2) expect(false, "a wrong result");
  }

  Runtime runtime_;
  std::string device_;
  Tensor operand_;
  Program program_;
};

/// Fails each call or allocation of each step in turn, in a session of its own.
void fail_each(const std::function<Runtime()>& make, const std::string& device,
               const Switch& failure) {
  std::optional<Runtime> shared;
  const auto label = [&](size_t step, size_t number) {
    return device + ", " + Session::kSteps[step] + ", #" + std::to_string(number);
  };
  const auto attempt = [&](size_t failing, size_t number) {
    Session session(shared ? *shared : make(), device);
    for (size_t step = shared ? Session::kCompile : 0; step < failing; ++step) session.take(step);
    const bool reached =
        survive([&] { session.take(failing); }, failure, number, label(failing, number));
    if (failing + 1 < Session::kSteps.size()) session.take(failing + 1);
    return reached;
  };
  size_t failures = 0;
  for (size_t step = 0; step < Session::kSteps.size(); ++step) {
    if (step == Session::kCompile) {
      shared = make();
      attempt(Session::kSteps.size() - 1, 0);
    }
    for (size_t number = 1;; ++number, ++failures) {
      const int64_t before = allocator::live_blocks();
      if (!attempt(step, number)) break;
      const int64_t after = allocator::live_blocks();
      if (after <= before) continue;
      // Some things are made once for the process or the thread. A leak comes again.
      attempt(step, number);
      const int64_t again = allocator::live_blocks();
      expect(again <= after, label(step, number) + " leaks");
    }
  }
  expect(failures > Session::kSteps.size(), "nothing was made to fail");
  std::printf("%s: %zu failures\n", device.c_str(), failures);
}

size_t resident_pages() {
  size_t resident = 0;
  FILE* file = std::fopen("/proc/self/statm", "r");
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote it.
  expect(std::fscanf(file, "%*u %zu", &resident) == 1, "statm is readable");
  std::fclose(file);
  return resident;
}

void expect_flat(size_t before, const std::string& device) {
  const size_t after = resident_pages();
  expect(after < before * 105 / 100, device + " grew from " + std::to_string(before) + " to " +
                                         std::to_string(after) + " pages");
}

}  // namespace

SCENARIO(each_allocation_can_fail) {
  const Switch failure{allocator::fail_at, allocator::disarm};
  const auto make = [] { return make_runtime({{"threads", "2"}}); };
  make();
  // Plugins' tables are thousands of allocations of a few kinds, so the stride grows.
  for (size_t number = 1; survive(make, failure, number, "runtime #" + std::to_string(number));) {
    number += 1 + (number / 50);
  }
  for (const std::string& device : devices(make())) fail_each(make, device, failure);
}

SCENARIO(each_plugin_call_can_fail) {
  auto* countdown = static_cast<size_t*>(dlsym(dlopen(FLAKY, RTLD_NOW), "flaky_countdown"));
  const Switch failure{[countdown](size_t number) { *countdown = number; },
                       [countdown] { return std::exchange(*countdown, 0) > 0; }};
  // sim logs an error for a bad free, and for a queue that is destroyed with work on it.
  const auto misuse = [](bp_log_level, const char* message) { expect(false, message); };
  for (const char* ops : {"all", "MatMul,Relu"}) {
    const Options options = {
        {"plugin", FLAKY}, {"sim.devices", "1"}, {"sim.ops", ops}, {"log", "error"}};
    fail_each([&] { return Runtime(options, misuse); }, "sim", failure);
  }
}

SCENARIO(memory_is_flat_over_shapes) {
  constexpr int64_t kMostRows = 2000;
  const Runtime runtime = make_runtime();
  builder::Graph graph;
  const auto x = graph.input("x", BP_F32, {"batch", "length", 2});
  graph.output(graph.op("Softmax", {graph.op("MatMul", {x, graph.floats({2, 2}, {1, 2, 3, 4})})}));
  const std::string bytes = graph.model();
  std::vector<float> zeros(kMostRows * 2);
  std::vector<Shape> shapes;
  for (int64_t batch = 1; batch <= kMostRows; ++batch) {
    for (int64_t length = 1; batch * length <= kMostRows; ++length)
      shapes.push_back({batch, length, 2});
  }
  std::shuffle(shapes.begin(), shapes.end(), std::mt19937(1));
  for (const std::string& device : devices(runtime)) {
    const Program program = runtime.compile(Model::parse(bytes.data(), bytes.size()), device);
    const auto run = [&](size_t first, size_t count) {
      for (size_t i = first; i < first + count; ++i) {
        const Tensor y =
            program.run({{"x", Tensor::wrap(zeros.data(), DType::f32, shapes.at(i))}})[0];
        expect(y.shape() == shapes[i] && y.data<float>()[0] == 0.5F, "the result is right");
      }
    };
    run(0, 1000);
    const size_t warm = resident_pages();
    run(1000, 10000);
    expect_flat(warm, device);
    const uint64_t held = runtime.device(device).memory().in_use;
    runtime.trim();
    expect(runtime.device(device).memory().in_use < held, "a trim frees the arena on " + device);
    run(0, 1);
  }
}

SCENARIO(memory_is_flat_over_runs) {
  const Runtime runtime = make_runtime();
  const Program program = runtime.compile(model(), devices(runtime).back());
  const Inputs inputs = {{"x", input(1, 1)}};
  for (int run = 0; run < 1000; ++run) program.run(inputs);
  const int64_t blocks = allocator::live_blocks();
  const size_t pages = resident_pages();
  for (int run = 0; run < 100000; ++run) program.run(inputs);
  const int64_t more_blocks = allocator::live_blocks() - blocks;
  expect(more_blocks == 0, std::to_string(more_blocks) + " blocks were kept");
  expect_flat(pages, "the process");
  expect(runs_right(program), "the result is right");
}
