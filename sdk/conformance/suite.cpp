#include "suite.hpp"

#include <chrono>
#include <optional>
#include <utility>

#include "output/text.hpp"
#include "pages.hpp"
#include "quantized.hpp"
#include "services.hpp"
#include "stage.hpp"
#include "trial.hpp"

namespace backplane::conformance {
namespace {

// A child's messages start with a Verdict, or with one of these.
constexpr char kComputed = 'c';  ///< Passed, and a kernel ran.
constexpr char kBroken = 'b';    ///< Failed in a way that may have damaged the process.
constexpr char kHung = 'h';      ///< Failed by running out of time.
constexpr char kTaken[] = "taken";

// When going on would only cost time.
constexpr size_t kMostHangs = 2;
constexpr size_t kMostFailedGraphs = 5;
/// For the graphs of a small plugin, and again for its huge cases.
constexpr int kRationSeconds = 20;

using Clock = std::chrono::steady_clock;

std::string reply(Verdict verdict, const std::string& text = "") {
  return static_cast<char>(verdict) + text;
}

Result read_reply(const Case& test, const std::string& answer, double seconds) {
  if (answer.empty()) return {test, Verdict::passed, false, "", seconds};
  const bool computed = answer[0] == kComputed;
  Verdict verdict = computed ? Verdict::passed : static_cast<Verdict>(answer[0]);
  if (answer[0] == kBroken || answer[0] == kHung) verdict = Verdict::failed;
  return {test, verdict, computed, answer.substr(1), seconds};
}

Device chosen_device(const Request& request, const Runtime& runtime) {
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
  return runtime.device(wanted);
}

/// The usual quantised ops that a device does not declare. One with `claim` may take them anyway.
std::vector<QuantizedOp> undeclared_quantized_ops(const Declarations& declarations) {
  const std::vector<QuantizedOp> declared = declared_quantized_ops(declarations);
  std::vector<QuantizedOp> uses = usual_quantized_ops();
  std::erase_if(uses,
                [&](const QuantizedOp& use) { return std::ranges::count(declared, use) > 0; });
  return uses;
}

/// Sends the target file, whether the device takes each of `undeclared_quantized_ops`, and a last
/// message once the device is closed.
void describe(const Request& request, const Child::Send& send) {
  {
    Child::announce("loading");
    const Runtime runtime(request.options);
    Child::announce("listing its devices");
    const Subject subject{runtime, chosen_device(request, runtime)};
    Child::announce("opening its device");
    subject.device.memory();
    runtime.device("reference");
    const std::string target = runtime.ops(subject.device.name(), Format::json);
    send(reply(Verdict::passed, target));
    for (const QuantizedOp& use : undeclared_quantized_ops(read_declarations(target))) {
      Child::announce("planning");
      send(reply(Verdict::passed, would_take(subject, quantized_cases(use)[0]) ? kTaken : ""));
    }
    Child::announce("closing");
  }
  send(reply(Verdict::passed));
}

/// Runs cases in the child. The runtime lasts from one to the next.
class Runner {
 public:
  /// `alone` means that there is only one case.
  Runner(const Request& request, const std::string& device, bool may_pause, bool alone)
      : request_(request), device_(device), may_pause_(may_pause), alone_(alone) {}

  std::string attempt(const Case& test) {
    if (test.kind == Kind::undeclared) return reply(Verdict::skipped, "not declared");
    if (test.kind == Kind::untested) return reply(Verdict::skipped, "declared, but has no cases");
    if (test.kind == Kind::unknown) {
      return reply(Verdict::failed,
                   "no model can have this op: spell it as the op reference does, "
                   "or give it a domain of your own");
    }
    try {
      if (!subject_) open(test.name == kOpenCase);
      if (test.name == kCloseCase) close(test);
      if (test.kind != Kind::service)
        return run_trial(*subject_, test) ? std::string{kComputed} : reply(Verdict::passed);
      during("allocating and copying", [&] { run_memory_case(*subject_, test.name); });
      return reply(Verdict::passed);
    } catch (const Skip& skip) {
      return reply(Verdict::skipped, skip.what());
    } catch (const Wrong& wrong) {
      return reply(Verdict::failed, wrong.what());
    } catch (const std::exception& error) {
      return kBroken + std::string(error.what());
    }
  }

 private:
  /// Only one case is blamed for a floating-point mode that this changes.
  void open(bool judged) {
    try {
      during("loading and opening its device", [&] {
        const Runtime runtime(request_.options);
        subject_ = {runtime, runtime.device(device_), may_pause_};
        subject_->device.memory();
      });
    } catch (const Wrong&) {
      if (judged) throw;
    }
  }

  [[noreturn]] void close(const Case& test) {
    // A device that has never run anything may have nothing to get wrong.
    if (alone_ && !test.script.empty()) {
      attempt({"", Kind::guarded, test.script, test.tolerance});
    }
    during("closing", [&] { subject_.reset(); });
    Child::leave();
  }

  const Request& request_;
  const std::string& device_;
  bool may_pause_;
  bool alone_;
  std::optional<Subject> subject_;
};

/// Decides, from the results so far, which cases are no longer worth running.
class Triage {
 public:
  explicit Triage(const std::vector<Case>& cases) : cases_(cases), excuses_(cases.size()) {}

  /// Why the case is skipped; empty if it is not.
  const std::string& excuse(size_t index) const { return excuses_[index]; }

  /// Returns whether this result has excused a later case.
  bool note(size_t index, const Result& result, bool hung) {
    bool any = false;
    const auto drop = [&](const std::string& reason,
                          const std::function<bool(const Case&)>& picks) {
      for (size_t i = index + 1; i < cases_.size(); ++i) {
        if (!excuses_[i].empty() || !picks(cases_[i])) continue;
        excuses_[i] = "not run, since " + reason;
        any = true;
      }
    };
    const auto is_graph = [](const Case& test) { return test.kind == Kind::graph; };
    const bool failed = result.verdict == Verdict::failed;
    if (hung && ++hangs_ == kMostHangs) {
      drop(bp::concat(kMostHangs, " cases hung"), [](const Case&) { return true; });
    }
    if (is_huge(result.test) && result.test.thorough) {
      huge_seconds_ += result.seconds;
      if (huge_seconds_ > kRationSeconds) {
        drop(bp::concat("huge cases have taken ", kRationSeconds, " seconds"), is_huge);
      }
    }
    if (is_graph(result.test)) {
      if (failed && ++failed_graphs_ == kMostFailedGraphs) {
        drop(bp::concat(kMostFailedGraphs, " graphs failed"), is_graph);
      }
      graph_seconds_ += result.seconds;
      if (result.test.thorough && graph_seconds_ > kRationSeconds && excuses_[index].empty()) {
        drop(bp::concat("graphs have taken ", kRationSeconds, " seconds"), is_graph);
      }
    } else if (failed) {
      const std::string op = result.test.name.substr(0, result.test.name.find('/'));
      drop(op + " has failed already",
           [&](const Case& test) { return std::ranges::count(test.ops, op) > 0; });
    }
    return any;
  }

 private:
  const std::vector<Case>& cases_;
  std::vector<std::string> excuses_;
  size_t hangs_ = 0;
  size_t failed_graphs_ = 0;
  double graph_seconds_ = 0;
  double huge_seconds_ = 0;
};

}  // namespace

Examined examine(const Request& request) {
  Child child([&](const Child::Send& send) {
    try {
      describe(request, send);
    } catch (const std::exception& error) {
      send(reply(Verdict::failed, error.what()));
    }
  });
  const auto receive = [&] {
    const std::string answer = child.receive(request.timeout);
    if (static_cast<Verdict>(answer[0]) == Verdict::failed)
      throw std::runtime_error(answer.substr(1));
    return answer.substr(1);
  };
  Examined found{read_declarations(receive()), {}};
  found.quantized = declared_quantized_ops(found.declarations);
  for (const QuantizedOp& use : undeclared_quantized_ops(found.declarations)) {
    try {
      if (receive() == kTaken) found.quantized.push_back(use);
    } catch (const ChildLost&) {
      // The op's cases will meet the same fault, and report it.
      found.quantized.push_back(use);
      return found;
    }
  }
  receive();
  return found;
}

void run_cases(const Request& request, const std::string& device, const std::vector<Case>& cases,
               const std::function<void(const Result&)>& report) {
  Triage triage(cases);
  bool may_pause = true;
  // A child knows only what was decided before it started, so each decision starts another.
  for (size_t next = 0; next < cases.size();) {
    Child child([&](const Child::Send& send) {
      Runner runner(request, device, may_pause, cases.size() == 1);
      for (size_t i = next; i < cases.size(); ++i) {
        const std::string& excuse = triage.excuse(i);
        send(excuse.empty() ? runner.attempt(cases[i]) : reply(Verdict::skipped, excuse));
      }
    });
    for (bool current = true; current && next < cases.size(); ++next) {
      const auto start = Clock::now();
      std::string answer;
      try {
        answer = child.receive(request.timeout);
      } catch (const ChildLost& lost) {
        answer = (lost.hung() ? kHung : kBroken) + std::string(lost.what());
        if (!lost.hung() && answer.ends_with(kPausedStage) && std::exchange(may_pause, false))
          break;
      }
      const Result result = read_reply(cases[next], answer,
                                       std::chrono::duration<double>(Clock::now() - start).count());
      const bool hung = answer[0] == kHung;
      current = !triage.note(next, result, hung) && !hung && answer[0] != kBroken;
      report(result);
    }
  }
}

}  // namespace backplane::conformance
