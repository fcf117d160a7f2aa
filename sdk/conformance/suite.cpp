#include "suite.hpp"

#include <chrono>
#include <optional>

#include "child.hpp"
#include "services.hpp"
#include "trial.hpp"

namespace backplane::conformance {
namespace {

// A child's messages start with a Verdict, or with one of these.
constexpr char kComputed = 'c';  ///< Passed, and a kernel ran.
constexpr char kBroken = 'b';    ///< Failed in a way that may have damaged the process.
/// Starting a driver can take much longer than any case.
constexpr double kLeastStartSeconds = 60;

std::string reply(Verdict verdict, const std::string& text = "") {
  return static_cast<char>(verdict) + text;
}

Result read_reply(const Case& test, const std::string& answer, double seconds) {
  const bool computed = answer[0] == kComputed;
  Verdict verdict = computed ? Verdict::passed : static_cast<Verdict>(answer[0]);
  if (answer[0] == kBroken) verdict = Verdict::failed;
  return {test, verdict, computed, answer.substr(1), seconds};
}

std::string target_file(const Request& request) {
  const Runtime runtime(request.options);
  const std::string name =
      request.file.empty() ? request.plugin : plugin_in_file(runtime, request.file);
  const auto plugin_of = [](const std::string& device) {
    return device.substr(0, device.find(':'));
  };
  std::string wanted = request.device.empty() ? name : request.device;
  if (wanted.find_first_not_of("0123456789") == std::string::npos) {
    wanted = plugin_of(name) + ":" + wanted;
  }
  if (plugin_of(wanted) != plugin_of(name)) {
    throw std::runtime_error(wanted + " is not a device of the plugin " + plugin_of(name));
  }
  const Device device = runtime.device(wanted);
  device.memory();
  runtime.device("reference");
  return runtime.ops(device.name(), Format::json);
}

/// The runtime lasts from one case to the next.
std::string attempt(const Request& request, const std::string& device, const Case& test,
                    std::optional<Subject>& subject) {
  if (test.kind == Kind::undeclared) return reply(Verdict::skipped, "not declared");
  if (test.kind == Kind::untested) return reply(Verdict::skipped, "declared, but has no cases");
  if (test.kind == Kind::unknown) {
    return reply(Verdict::failed,
                 "no model can have this op: spell it as the op reference does, "
                 "or give it a domain of your own");
  }
  try {
    if (!subject) {
      const Runtime runtime(request.options);
      subject = {runtime, runtime.device(device)};
      subject->device.memory();
    }
    if (test.name == kCloseCase) {
      subject.reset();
    } else if (test.kind == Kind::service) {
      run_memory_case(*subject, test.name);
    } else if (run_trial(*subject, test)) {
      return {kComputed};
    }
    return reply(Verdict::passed);
  } catch (const Skip& skip) {
    return reply(Verdict::skipped, skip.what());
  } catch (const Wrong& wrong) {
    return reply(Verdict::failed, wrong.what());
  } catch (const std::exception& error) {
    return kBroken + std::string(error.what());
  }
}

}  // namespace

Declarations examine(const Request& request) {
  Child child([&](const Child::Send& send) {
    try {
      send(reply(Verdict::passed, target_file(request)));
    } catch (const std::exception& error) {
      send(reply(Verdict::failed, error.what()));
    }
  });
  std::string answer;
  try {
    answer = child.receive(std::max(request.timeout, kLeastStartSeconds));
  } catch (const ChildLost& lost) {
    throw std::runtime_error(std::string("while starting or closing, a plugin ") + lost.what());
  }
  if (static_cast<Verdict>(answer[0]) == Verdict::failed)
    throw std::runtime_error(answer.substr(1));
  return read_declarations(answer.substr(1));
}

void run_cases(const Request& request, const std::string& device, const std::vector<Case>& cases,
               const std::function<void(const Result&)>& report) {
  using Clock = std::chrono::steady_clock;
  for (size_t next = 0; next < cases.size();) {
    Child child([&](const Child::Send& send) {
      std::optional<Subject> subject;
      for (size_t i = next; i < cases.size(); ++i)
        send(attempt(request, device, cases[i], subject));
    });
    for (bool sound = true; sound && next < cases.size(); ++next) {
      const auto start = Clock::now();
      std::string answer;
      try {
        answer = child.receive(request.timeout);
      } catch (const ChildLost& lost) {
        answer = kBroken + std::string(lost.what());
      }
      sound = answer[0] != kBroken;
      report(read_reply(cases[next], answer,
                        std::chrono::duration<double>(Clock::now() - start).count()));
    }
  }
}

}  // namespace backplane::conformance
