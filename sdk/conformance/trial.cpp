#include "trial.hpp"

#include <chrono>
#include <cstring>
#include <ctime>
#include <map>

#include "child.hpp"
#include "leaks.hpp"
#include "pages.hpp"
#include "script.hpp"
#include "stage.hpp"
#include "threads.hpp"
#include "tooling/elements.hpp"

namespace backplane::conformance {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// A case whose tensors are smaller can be run often. A larger one can be run a few dozen times, if
/// it is not huge and has proved quick.
constexpr size_t kSmallBytes = 32 << 10U;
constexpr size_t kHugeBytes = 1 << 20U;
constexpr std::clock_t kQuickTicks = CLOCKS_PER_SEC / 20;
/// How many kernels `Case::thorough` is applied to.
constexpr size_t kMostStressed = 96;
/// How long threads keep running a thorough case: in processor time, and at most by the clock.
constexpr std::clock_t kStressTicks = CLOCKS_PER_SEC / 20;
constexpr std::chrono::milliseconds kLongestStress{150};
/// What a paused run waits for another, besides a few times that one's own length.
constexpr double kPatienceSeconds = 0.02;
/// The least that malloc takes is 32 bytes, and a list of pointers grows by 8.
constexpr int64_t kLeastRunLeak = 4;
/// A proposed kernel lives as long as the plugin, so a program may leave some bytes behind.
constexpr int64_t kLeastProgramLeak = 16 << 10U;
/// One node is seldom proposed, and its weights are small.
constexpr int64_t kLeastNodeLeak = 512;

constexpr char kOverlapAdvice[] =
    ". It is right alone, and wrong when runs overlap. With BP_DEVICE_CONCURRENT, `run` must not "
    "change the state of a kernel or of the device: use scratch";

/// One run's inputs, and what `reference` makes of them.
struct Round {
  Inputs inputs;
  std::vector<Tensor> expected;
};

Tensor copy_to(const Tensor& tensor, const Device& device) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape(), device);
  copy.copy_from(tensor);
  return copy;
}

/// Host copies that each start one element past an aligned address, as the ABI allows.
struct Misaligned {
  explicit Misaligned(const Inputs& originals) {
    for (const auto& [name, tensor] : originals) {
      const size_t width = (bp_dtype_bits(static_cast<bp_dtype>(tensor.dtype())) + 7) / 8;
      const Tensor& block = blocks.emplace_back(
          Tensor::empty(DType::u8, {static_cast<int64_t>(width + tensor.bytes())}));
      const Tensor copy =
          Tensor::wrap(block.data<uint8_t>() + width, tensor.dtype(), tensor.shape());
      copy.copy_from(tensor);
      inputs.emplace_back(name, copy);
    }
  }

  std::vector<Tensor> blocks;
  Inputs inputs;
};

bool is_guarded(Kind kind) { return kind == Kind::guarded || kind == Kind::graph; }

Options program_options(const std::string& device, bool guarded) {
  return {{"device", device},
          {"strict", "off"},
          {"precision", "exact"},
          {"weigh", "off"},
          {"guard", guarded ? "on" : "off"}};
}

/// The nodes that need a kernel. Throws Skip unless the device has them all: a refusal moves a node
/// to another device, whose results would then pass for the plugin's.
std::vector<PlannedNode> placed_nodes(const Plan& plan, const Device& device) {
  std::vector<PlannedNode> nodes = planned_nodes(plan);
  const bool alone = nodes.size() == 1;
  std::erase_if(nodes, [](const PlannedNode& node) {
    return node.how == "folded" || node.how == "shape" || node.how == "skipped";
  });
  for (const PlannedNode& node : nodes) {
    if (node.device == device.name() && (node.how == "native" || !alone)) continue;
    // The reasons of the devices that were tried next follow the first.
    const std::string reason = node.reason.substr(0, node.reason.find("; "));
    throw Skip(reason.empty() ? node.op + " is " + node.how : reason);
  }
  return nodes;
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.bytes() == b.bytes() &&
         (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

class Trial {
 public:
  /// Compiles the case for use as `kind`.
  Trial(const Subject& subject, const Case& test, Kind kind)
      : subject_(subject),
        script_(test.script),
        tolerance_(test.tolerance),
        on_host_(subject.device.info().host_memory != 0) {
    tolerance_.nodes = script_.num_nodes();
    const bool guarded = is_guarded(kind);
    if (kind == Kind::carried) find_carried();
    during("preparing", [&] { program_ = compile(subject.device.name(), guarded); });
    if (kernels().empty() && kind != Kind::graph) throw Skip("the core needs no kernel for it");
    size_t rounds = script_.changes_shape() || kind == Kind::queued ? Script::kRounds : 1;
    if (kind == Kind::concurrent) rounds = std::max<size_t>(rounds, 2);
    during("`reference` was running", [&] { ask_reference(rounds); });
  }

  void release() {
    during("releasing the program", [&] { program_ = {}; });
  }

  /// Throws Skip unless they are all on the device.
  std::vector<PlannedNode> kernels() const {
    return placed_nodes(program_.plan(), subject_.device);
  }

  /// The size of the first round's largest tensor.
  size_t largest_bytes() const {
    size_t bytes = 0;
    for (const auto& input : rounds_[0].inputs) bytes = std::max(bytes, input.second.bytes());
    for (const Tensor& output : rounds_[0].expected) bytes = std::max(bytes, output.bytes());
    return bytes;
  }

  void run_in_turn() const {
    for (const Round& round : rounds_) {
      const auto run = [&](const Inputs& inputs, const std::vector<Tensor>& /*outputs*/) {
        std::vector<Tensor> outputs;
        during("running", [&] { outputs = program_.run(inputs); });
        verify(round, inputs, outputs);
      };
      // Only a kernel in host memory reads the caller's tensors itself.
      if (!on_host_ || largest_bytes() < kSmallBytes) run(Misaligned(round.inputs).inputs, {});
      if (on_host_) run_fenced(round.inputs, run);
    }
  }

  /// Queues every round before it reads any result.
  void run_queued() const {
    Context context(program_);
    RunOptions options;
    options.flags = BP_RUN_ASYNC | BP_RUN_KEEP_ON_DEVICE;
    std::vector<Inputs> inputs;
    std::vector<std::vector<Tensor>> outputs;
    for (const Round& round : rounds_) inputs.push_back(copy_inputs(round, subject_.device));
    for (const Inputs& one : inputs) outputs.push_back(context.run(one, options));
    for (size_t i = 0; i < rounds_.size(); ++i) verify(rounds_[i], inputs[i], outputs[i]);
  }

  void run_concurrently(bool thorough) const {
    std::vector<std::vector<Tensor>> alone;
    for (const Round& round : rounds_)
      verify(round, {}, alone.emplace_back(program_.run(round.inputs)));
    kernels();
    const Verify again = [&](size_t round, const std::vector<Tensor>& outputs) {
      Child::extend();
      if (!std::ranges::equal(outputs, alone[round], same_bytes))
        verify(rounds_[round], {}, outputs);
    };
    try {
      if (on_host_ && subject_.may_pause) run_interleaved(again);
      run_on_threads(again, thorough);
    } catch (const Wrong& wrong) {
      throw Wrong(wrong.what() + std::string(kOverlapAdvice));
    }
  }

  void run_repeatedly(bool thorough) const {
    const Round& round = rounds_[0];
    verify(round, {}, program_.run(round.inputs));
    kernels();
    during_other_mode("running for a caller that has set a mode of its own",
                      [&] { program_.run(round.inputs); });
    expect_no_leak(subject_, {"run", thorough ? 32U : 12U, 4096, kLeastRunLeak}, [&] {
      Child::announce("running the same inputs again");
      program_.run(round.inputs);
    });
    verify(round, {}, program_.run(round.inputs));
  }

  void compile_repeatedly() const {
    const Round& round = rounds_[0];
    program_.run(round.inputs);
    kernels();
    const int64_t least = script_.num_nodes() == 1 ? kLeastNodeLeak : kLeastProgramLeak;
    expect_no_leak(subject_, {"program", 2, 256, least}, [&] {
      Child::announce("preparing, running and releasing the same model again");
      const Program program = compile(subject_.device.name(), false);
      program.run(round.inputs);
      try {
        placed_nodes(program.plan(), subject_.device);
      } catch (const Skip& refusal) {
        throw Wrong(
            bp::concat("it refuses a model that it took before, as if earlier programs "
                       "had leaked: ",
                       refusal.what()));
      }
    });
  }

  /// The kernel may append to the carried tensors in place, so later rounds test that too.
  void run_carrying() const {
    Context context(program_);
    for (const auto& [input, output] : carried_) context.carry(output.name, input);
    for (const Round& round : rounds_) {
      Inputs inputs = round.inputs;
      if (&round != rounds_.data()) {
        std::erase_if(inputs, [&](const auto& input) { return carried_.contains(input.first); });
      }
      verify(round, {}, context.run(inputs));
    }
  }

  /// No kernel is run when every output is empty.
  bool ran_a_kernel() const {
    return std::ranges::any_of(rounds_[0].expected,
                               [](const Tensor& output) { return output.size() > 0; });
  }

 private:
  using Verify = std::function<void(size_t round, const std::vector<Tensor>& outputs)>;

  struct Output {
    std::string name;
    size_t index = 0;
  };

  void find_carried() {
    const std::vector<Port> outputs = script_.model().outputs();
    for (const Port& input : script_.model().inputs()) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (input.name == "past_" + outputs[i].name) carried_[input.name] = {outputs[i].name, i};
      }
    }
  }

  Program compile(const std::string& device, bool guarded) const {
    return subject_.runtime.compile(script_.model(), "", program_options(device, guarded));
  }

  /// Stops the first round halfway for a whole run of another, which needs no luck. The last round
  /// has the same shapes, and the one in the middle may not.
  void run_interleaved(const Verify& verify_round) const {
    Context stopped(program_);
    Context rival(program_);
    const auto run = [&](const Inputs& inputs, const std::vector<Tensor>& outputs) {
      RunOptions options;
      options.outputs = outputs;
      verify_round(0, stopped.run(inputs, options));
    };
    const auto fails_alone = [&] {
      try {
        run_paused(rounds_[0].inputs, rounds_[0].expected, run, [] {}, kPatienceSeconds);
        return false;
      } catch (const std::runtime_error&) {
        return true;
      }
    };
    for (const size_t other : std::set{rounds_.size() / 2, rounds_.size() - 1}) {
      const auto meanwhile = [&] { verify_round(other, rival.run(rounds_[other].inputs)); };
      const Clock::time_point start = Clock::now();
      meanwhile();
      const double patience = kPatienceSeconds + (4 * Seconds(Clock::now() - start).count());
      try {
        if (!run_paused(rounds_[0].inputs, rounds_[0].expected, run, meanwhile, patience)) return;
      } catch (const std::runtime_error&) {
        // A system call fails on a page that a kernel would only pause at.
        if (fails_alone()) return;
        throw;
      }
    }
  }

  /// Each thread starts at another round, so that different shapes and data are in flight.
  void run_on_threads(const Verify& verify_round, bool thorough) const {
    Child::announce("running on several threads");
    const std::clock_t ticks = std::clock() + kStressTicks;
    const Clock::time_point deadline = Clock::now() + kLongestStress;
    on_threads([&](size_t thread) {
      do {
        for (size_t i = 0; i < rounds_.size(); ++i) {
          const size_t round = (thread + i) % rounds_.size();
          verify_round(round, program_.run(rounds_[round].inputs));
        }
      } while (thorough && std::clock() < ticks && Clock::now() < deadline);
    });
  }

  void ask_reference(size_t rounds) {
    try {
      const Program reference = compile("reference", false);
      for (size_t i = 0; i < rounds; ++i) {
        Round& round = rounds_.emplace_back();
        round.inputs = script_.inputs(i);
        for (auto& [name, tensor] : round.inputs) {
          if (i > 0 && carried_.contains(name))
            tensor = rounds_[i - 1].expected[carried_[name].index];
        }
        round.expected = reference.run(round.inputs);
      }
    } catch (const Error& error) {
      throw Skip(std::string("reference cannot run it: ") + error.what());
    }
  }

  static Inputs copy_inputs(const Round& round, const Device& device) {
    Inputs copies;
    for (const auto& [name, tensor] : round.inputs)
      copies.emplace_back(name, copy_to(tensor, device));
    return copies;
  }

  void verify(const Round& round, const Inputs& inputs, const std::vector<Tensor>& outputs) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i] || !script_.is_defined(i)) continue;  // A carried one is absent.
      const std::string fault = mismatch(outputs[i].to({}), round.expected[i], tolerance_);
      if (fault.empty()) continue;
      throw Wrong(bp::concat("output ", i, ", ", type_text(round.expected[i]), ": ", fault));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (mismatch(inputs[i].second.to({}), round.inputs[i].second, {}).empty()) continue;
      throw Wrong("the kernel wrote to its input, " + inputs[i].first);
    }
  }

  const Subject& subject_;
  Script script_;
  Tolerance tolerance_;
  bool on_host_;
  std::map<std::string, Output> carried_;  ///< By input.
  std::vector<Round> rounds_;
  Program program_;
};

void run_as(Kind kind, const Trial& trial, bool thorough) {
  if (is_guarded(kind)) return trial.run_in_turn();
  during("running", [&] {
    if (kind == Kind::queued) trial.run_queued();
    if (kind == Kind::concurrent) trial.run_concurrently(thorough);
    if (kind == Kind::repeated && trial.largest_bytes() < kSmallBytes)
      trial.run_repeatedly(thorough);
    if (kind == Kind::repeated) trial.compile_repeatedly();
    if (kind == Kind::carried) trial.run_carrying();
  });
}

/// What tells the kernels of a plan from others: its one op, or the ops that were fused.
std::string kernel_key(const std::vector<PlannedNode>& nodes) {
  std::string key;
  for (const PlannedNode& node : nodes) {
    const bool leads = std::ranges::count(nodes, node.name, &PlannedNode::fused_into) > 0;
    if (nodes.size() == 1 || leads || !node.fused_into.empty()) key += node.op + " ";
  }
  return key;
}

/// Tries a case on threads and for leaks, unless the same kernels have been at such a size.
void stress_once(Subject& subject, const Case& test, const std::string& kernels, bool small) {
  const std::string key =
      bp::concat(kernels, to_string(test.tolerance.operands), small ? "" : " large");
  if (kernels.empty() || subject.stressed.size() == kMostStressed ||
      !subject.stressed.insert(key).second) {
    return;
  }
  Trial trial(subject, test, Kind::concurrent);
  run_as(Kind::concurrent, trial, true);
  run_as(Kind::repeated, trial, true);
  trial.release();
}

}  // namespace

bool run_trial(Subject& subject, const Case& test) {
  Trial trial(subject, test, test.kind);
  const std::clock_t start = std::clock();
  run_as(test.kind, trial, test.thorough);
  const bool quick = std::clock() - start < kQuickTicks;
  const std::vector<PlannedNode> kernels = trial.kernels();
  trial.release();
  if (kernels.empty() || !trial.ran_a_kernel()) return false;

  const bool small = trial.largest_bytes() < kSmallBytes;
  const bool affordable = small || (quick && trial.largest_bytes() < kHugeBytes);
  if (test.thorough && is_guarded(test.kind) && affordable) {
    stress_once(subject, test, kernel_key(kernels), small);
  }
  return true;
}

bool would_take(const Subject& subject, const Case& test) {
  const Options options = program_options(subject.device.name(), false);
  try {
    return !placed_nodes(subject.runtime.plan(Script(test.script).model(), options), subject.device)
                .empty();
  } catch (const Skip&) {
    return false;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace backplane::conformance
