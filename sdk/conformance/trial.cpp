#include "trial.hpp"

#include <map>

#include "script.hpp"
#include "threads.hpp"
#include "tooling/elements.hpp"

namespace backplane::conformance {
namespace {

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

class Trial {
 public:
  Trial(const Subject& subject, const Case& test)
      : subject_(subject), script_(test.script), tolerance_(test.tolerance) {
    tolerance_.nodes = script_.num_nodes();
    const bool guarded = test.kind == Kind::guarded;
    if (test.kind == Kind::carried) find_carried();
    ask_reference(script_.changes_shape() || !guarded ? Script::kRounds : 1);
    program_ = compile(subject.device.name(), guarded);
    require_placement();
  }

  void run_in_turn() const {
    for (const Round& round : rounds_) {
      const Misaligned copies(round.inputs);
      const std::vector<Tensor> outputs = program_.run(copies.inputs);
      verify(round, copies.inputs, outputs);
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

  /// Each thread starts at another round, so that different shapes and data are in flight.
  void run_concurrently() const {
    on_threads([&](size_t thread) {
      for (size_t i = 0; i < 2 * rounds_.size(); ++i) {
        const Round& round = rounds_[(thread + i) % rounds_.size()];
        verify(round, round.inputs, program_.run(round.inputs));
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

  /// A refusal moves a node to another device, whose results would then pass for the plugin's.
  void require_placement() const {
    bool computed = false;
    for (const PlannedNode& node : planned_nodes(program_.plan())) {
      if (node.how == "folded" || node.how == "shape" || node.how == "skipped") continue;
      const bool as_declared = node.how == "native" || script_.num_nodes() > 1;
      if (node.device != subject_.device.name() || !as_declared) {
        // The reasons of the devices that were tried next follow the first.
        const std::string reason = node.reason.substr(0, node.reason.find("; "));
        throw Skip(reason.empty() ? node.op + " is " + node.how : reason);
      }
      computed = true;
    }
    if (!computed) throw Skip("the core needs no kernel for it");
  }

 private:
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
    return subject_.runtime.compile(script_.model(), device,
                                    {{"strict", "off"},
                                     {"precision", "exact"},
                                     {"weigh", "off"},
                                     {"guard", guarded ? "on" : "off"}});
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
      if (!outputs[i]) continue;  // It is carried.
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
  std::map<std::string, Output> carried_;  ///< By input.
  std::vector<Round> rounds_;
  Program program_;
};

}  // namespace

bool run_trial(const Subject& subject, const Case& test) {
  const Trial trial(subject, test);
  if (test.kind == Kind::guarded) trial.run_in_turn();
  if (test.kind == Kind::queued) trial.run_queued();
  if (test.kind == Kind::concurrent) trial.run_concurrently();
  if (test.kind == Kind::carried) trial.run_carrying();
  trial.require_placement();
  return trial.ran_a_kernel();
}

}  // namespace backplane::conformance
