// Objects that are shared between threads, released in odd orders, or inherited through a fork.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <numeric>
#include <optional>
#include <thread>

#include "host.hpp"

using namespace backplane;
using namespace host;

namespace {

/// One of each kind of object, with a run still in flight.
struct Everything {
  explicit Everything(const std::string& device)
      : runtime(make_runtime({{"threads", "2"}})),
        program(runtime->compile(model(), device)),
        context(program),
        plan(program.plan()) {
    const Tensor x = input(2, 3).to(runtime->device(device));
    result = context.run({{"x", x}}, {BP_RUN_ASYNC | BP_RUN_KEEP_ON_DEVICE, {}, nullptr}).at(0);
  }

  /// Releases one object, and uses those that are left.
  void release(size_t which) {
    if (which == 0) runtime.reset();
    if (which == 1) program = {};
    if (which == 2) context = {};
    if (which == 3) plan = {};
    if (which == 4) result = {};
    if (program) expect(runs_right(program), "the program still runs");
    if (context) expect(is_right(context.run({{"x", input(1, 2)}})[0]), "the context still runs");
    if (plan) expect(plan.report().find("MatMul") != std::string::npos, "the plan still reads");
    if (result) expect(is_right(result), "the result is still there");
  }

  std::optional<Runtime> runtime;
  Program program;
  Context context;
  Plan plan;
  Tensor result;
};

bp_status status_of(const std::function<void()>& call, const char* message = "") {
  try {
    call();
    return BP_OK;
  } catch (const Error& error) {
    expect(std::string(error.what()).find(message) != std::string::npos, error.what());
    return error.status();
  }
}

/// The child leaves through `exit`, so that the library's own exit code runs too.
void in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);  // Turns a hang into a failure.
    body();
    std::exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  expect(status == 0, "the child ended with status " + std::to_string(status));
}

// Made before any static of the library's, and so destroyed after them.
std::vector<std::unique_ptr<Everything>> kept_until_exit;

}  // namespace

SCENARIO(threads_share_a_program) {
  const Runtime runtime = make_runtime({{"threads", "3"}, {"sim.ops", "MatMul,Relu"}});
  for (const std::string& device : devices(runtime)) {
    const Program program = runtime.compile(model(), device);
    std::vector<std::jthread> threads;
    for (int64_t id = 0; id < 8; ++id) {
      threads.emplace_back([&, id] {
        Context own(program);
        for (int64_t round = 0; round < 12; ++round) {
          const int64_t length = 1 + ((id + round) % 5 * 8);
          expect(runs_right(program, 2, length), "a shared program is right on " + device);
          expect(is_right(own.run({{"x", input(1, length)}})[0]),
                 "a context is right on " + device);
          const Tensor x = input(1, length).to(runtime.device(device));
          expect(runtime.op("Abs", {x}).to_vector<float>()[0] == 2, "an eager op is right");
          if (id == 0) runtime.trim();
          if (id == 1) program.plan().report();
        }
      });
    }
  }
}

SCENARIO(a_run_can_be_cancelled) {
  const Runtime runtime = make_runtime();
  for (const std::string& device : devices(runtime)) {
    const Program program = runtime.compile(model(), device);
    int32_t cancel = 0;
    const auto run = [&] { program.run({{"x", input(4, 8)}}, {0, {}, &cancel}); };
    run();
    const std::jthread canceller([&] { std::atomic_ref<int32_t>{cancel}.store(1); });
    bp_status status = BP_OK;
    while (status == BP_OK) status = status_of(run);
    expect(status == BP_CANCELLED, "the run was cancelled on " + device);
    expect(runs_right(program), "the next run is right on " + device);
  }
}

SCENARIO(released_in_any_order) {
  for (const std::string& device : devices(make_runtime())) {
    std::array<size_t, 5> order{};
    std::iota(order.begin(), order.end(), 0);
    do {
      Everything objects(device);
      for (const size_t which : order) objects.release(which);
    } while (std::next_permutation(order.begin(), order.end()));
  }
}

SCENARIO(never_released) {
  static auto* const kept = new std::vector<std::unique_ptr<Everything>>;
  for (const std::string& device : devices(make_runtime())) {
    expect(runs_right(kept->emplace_back(new Everything(device))->program, 8, 64), "it runs");
  }
}

SCENARIO(released_during_exit) {
  for (const std::string& device : devices(make_runtime())) {
    expect(runs_right(kept_until_exit.emplace_back(new Everything(device))->program, 8, 64),
           "it runs");
  }
}

SCENARIO(a_child_runs_its_parents_program) {
  Everything on_device("sim");
  const Runtime runtime = make_runtime({{"threads", "3"}});
  for (const std::string& device : devices(runtime)) {
    if (device == "sim") continue;
    Program program = runtime.compile(model(), device);
    const auto use = [&](int64_t length) {
      expect(runs_right(program, 4, length), "the program is right on " + device);
      const Tensor x = input(1, length).to(runtime.device(device));
      expect(runtime.op("Abs", {x}).to_vector<float>()[0] == 2, "an eager op is right");
    };
    use(64);
    // New shapes keep the other thread in the library's caches while this one forks.
    const std::jthread busy([&](const std::stop_token& stop) {
      for (int64_t round = 0; !stop.stop_requested(); ++round) use(1 + (round % 97));
    });
    for (int64_t round = 0; round < 40; ++round) in_child([&] { use(60 + round); });
  }
  in_child([&] {
    expect(status_of([&] { runs_right(on_device.program); }, "fork") == BP_UNAVAILABLE,
           "a device's program is refused in the child");
    const Everything released = std::move(on_device);
  });
  expect(runs_right(on_device.program) && is_right(on_device.result), "the parent goes on");
}
