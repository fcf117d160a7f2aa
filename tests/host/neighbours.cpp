// What the library does to the process around it: threads, settings and output.
#include <sched.h>
#include <unistd.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <map>

#include "host.hpp"

using namespace backplane;
using namespace host;

namespace {

std::string read_file(const std::string& path) {
  std::string text;
  FILE* file = std::fopen(path.c_str(), "r");
  for (int letter = 0; (letter = std::fgetc(file)) != EOF;) text += static_cast<char>(letter);
  std::fclose(file);
  return text;
}

/// One line of each other thread's status in /proc.
std::map<std::string, std::string> other_threads(const std::string& field) {
  std::map<std::string, std::string> lines;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(getpid())) continue;
    const std::string status = read_file(task.path() / "status");
    const size_t start = status.find("\n" + field + ":") + 1;
    lines[task.path().filename()] = status.substr(start, status.find('\n', start) - start);
  }
  return lines;
}

/// Each worker's state is the same twice in a row, and is sleep. Waits for that as long as a
/// crowded machine may need.
bool workers_fall_asleep() {
  for (int attempt = 0; attempt < 200; ++attempt) {
    const auto wakings = other_threads("voluntary_ctxt_switches");
    usleep(50000);
    bool asleep = wakings == other_threads("voluntary_ctxt_switches");
    for (const auto& [id, state] : other_threads("State")) asleep &= state.ends_with("(sleeping)");
    if (asleep) return true;
  }
  return false;
}

void use_every_device(const Runtime& runtime) {
  for (const std::string& device : devices(runtime)) {
    expect(runs_right(runtime.compile(model(), device), 8, 64), "the result is right on " + device);
  }
}

std::string process_state() {
  std::string state = std::setlocale(LC_ALL, nullptr) + std::filesystem::current_path().string();
  for (char** variable = environ; *variable != nullptr; ++variable) state += *variable;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < 32; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    state += std::to_string(reinterpret_cast<uintptr_t>(action.sa_handler));
    state += std::to_string(sigismember(&blocked, signal));
  }
  // A denormal result shows whether they are being flushed to zero.
  const volatile float tiny = 1e-38F;
  return state + std::to_string(std::fegetround()) + std::to_string(tiny / 16 > 0);
}

}  // namespace

SCENARIO(threads_follow_affinity) {
  cpu_set_t all;
  sched_getaffinity(0, sizeof all, &all);
  const Runtime wide = make_runtime({{"threads", "3"}});
  use_every_device(wide);
#ifndef __SANITIZE_THREAD__  // It has a thread that never rests.
  expect(workers_fall_asleep(), "the workers sleep");
#endif
  for (const auto& [id, name] : other_threads("Name")) {
    cpu_set_t own;
    sched_getaffinity(std::stoi(id), sizeof own, &own);
    expect(CPU_EQUAL(&own, &all), "no thread is pinned");
  }

  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  const size_t threads = other_threads("Name").size();
  const Runtime narrow = make_runtime();
  use_every_device(narrow);
  expect(other_threads("Name").size() == threads, "on one CPU, no thread is started");
}

SCENARIO(one_pool_that_sleeps) {
  {
    const Runtime runtime = make_runtime({{"threads", "3"}});
    expect(other_threads("Name").empty(), "no thread starts before there is work");
    use_every_device(runtime);
    use_every_device(runtime);
    expect(other_threads("Name").size() == 2, "all programs share two workers and the caller");
    expect(workers_fall_asleep(), "the workers sleep");
  }
  // A thread that has been joined stays in /proc for a moment.
  for (int attempt = 0; std::filesystem::hard_link_count("/proc/self/task") > 3; ++attempt) {
    expect(attempt < 1000, "the workers end with the runtime");
    usleep(10000);
  }
}

SCENARIO(process_state_is_untouched) {
  std::fesetround(FE_TOWARDZERO);
  const std::string before = process_state();
  FILE* printed = std::tmpfile();
  const int output = dup(STDOUT_FILENO);
  const int errors = dup(STDERR_FILENO);
  dup2(fileno(printed), STDOUT_FILENO);
  dup2(fileno(printed), STDERR_FILENO);
  use_every_device(make_runtime({{"sim.ops", "MatMul"}}));
  std::fflush(nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(errors, STDERR_FILENO);
  expect(lseek(fileno(printed), 0, SEEK_END) == 0, "nothing is printed");
  std::fclose(printed);
  expect(process_state() == before, "environment, signals and floating-point mode are the same");
  const std::string maps = read_file("/proc/self/maps");
  for (const char* library :
       {"libcuda", "libcublas", "libcudnn", "libOpenCL", "omp.so", "protobuf"}) {
    expect(maps.find(library) == std::string::npos, std::string(library) + " is not mapped");
  }
}

SCENARIO(logs_go_to_the_callback) {
  std::string log;
  Program program;
  {
    const Runtime runtime({{"sim.devices", "1"}, {"sim.ops", "MatMul"}, {"log", "debug"}},
                          [&](bp_log_level, const char* message) { log += message; });
    expect(log.find("loaded reference") != std::string::npos, "loading is logged");
    runtime.op("Abs", {input(1, 1).to(runtime.device("sim"))});
    expect(log.find("Abs") != std::string::npos, "a rerouted op is logged");
    program = runtime.compile(model(), "sim");
  }
  log.clear();
  expect(runs_right(program) && log.empty(), "nothing is logged once the runtime is released");
}
