// Connected elementwise nodes as one kernel. It runs their loops in turn on pieces that stay in the
// L1 cache, so the results are those of the nodes alone. Every node works at the result's shape.
#include <map>
#include <set>

#include "base/bytes.hpp"
#include "elementwise/code_table.hpp"
#include "elementwise/operation.hpp"
#include "families.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kMostNodes = 24;
constexpr size_t kPieceBytes = 4096;
/// Not a whole page, at which loads would wait for unrelated stores.
constexpr size_t kBufferStride = kPieceBytes + (2 * kCacheLine);

bool is_code(bp::Value value) { return bp::kByteDTypes.contains(value.dtype()); }

/// Whether a value that broadcasts to `result` is, as far as is known, as large as that.
bool is_as_large(bp::Value value, bp::Value result) {
  return value.rank() >= 0 && std::ranges::equal(value.shape(), result.shape(), [](auto a, auto b) {
           return (a == 1) == (b == 1);
         });
}

/// The nodes' loops, and where each finds its operands.
class Steps {
 public:
  /// A value from outside. One that is not `single` is read at the result's shape.
  struct Input {
    int32_t value;
    size_t width;
    bool single;
    size_t buffer;  ///< For a piece of it, should it be broadcast.
  };

  explicit Steps(const Matcher& matcher) {
    std::map<int32_t, size_t> sources;
    const auto nodes = static_cast<size_t>(matcher.num_nodes());
    for (size_t index = 0; index < nodes; ++index) {
      const bp::Node node = matcher.node(static_cast<int32_t>(index));
      Step& step = steps_.emplace_back(Step{Operation(matcher, node)});
      for (size_t i = 0; i < step.operation.operands; ++i) {
        const bp::Value value = node.input(i);
        if (!value) continue;
        const auto [source, is_new] = sources.try_emplace(value.index(), nodes + inputs_.size());
        if (is_new) add_input(value);
        step.sources[i] = source->second;
        step.strides[i] = source->second < nodes || !is_single(value) ? 1 : 0;
      }
      sources[node.output(0).index()] = index;
      widest_ = std::max(widest_, width_of(node.output(0).dtype()));
    }
    assign_buffers();
  }

  const std::vector<Input>& inputs() const { return inputs_; }
  size_t piece() const { return kPieceBytes / widest_; }
  size_t scratch_bytes() const { return buffers_ * kBufferStride; }

  /// `inputs` has the address of each one's piece.
  void run(const void* const* inputs, std::byte* scratch, void* y, size_t count) const {
    for (const Step& step : steps_) {
      LoopArgs args{{}, step.strides, nullptr, count, step.operation.parameters};
      for (size_t i = 0; i < step.operation.operands; ++i) {
        const size_t source = step.sources[i];
        args.inputs[i] = source == kLeftOut       ? &kNoZeroPoint
                         : source < steps_.size() ? scratch + steps_[source].buffer
                                                  : inputs[source - steps_.size()];
      }
      args.output = &step == &steps_.back() ? y : scratch + step.buffer;
      step.operation.loop(args);
    }
  }

 private:
  static constexpr size_t kLeftOut = SIZE_MAX;

  struct Step {
    Operation operation;
    /// An earlier step, or after those, an input.
    std::array<size_t, 3> sources{kLeftOut, kLeftOut, kLeftOut};
    std::array<size_t, 3> strides{};
    size_t buffer = 0;  ///< In bytes.
  };

  void add_input(bp::Value value) {
    const bool single = is_single(value);
    inputs_.push_back(
        {value.index(), width_of(value.dtype()), single, single ? 0 : kBufferStride * buffers_++});
    widest_ = std::max(widest_, inputs_.back().width);
  }

  /// A buffer is free again once its last reader has run.
  void assign_buffers() {
    std::vector<size_t> last_reader(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (const size_t source : steps_[i].sources) {
        if (source < i) last_reader[source] = i;
      }
    }
    std::vector<size_t> idle;
    for (size_t i = 0; i + 1 < steps_.size(); ++i) {
      if (idle.empty()) idle.push_back(kBufferStride * buffers_++);
      steps_[i].buffer = idle.back();
      idle.pop_back();
      for (size_t source = 0; source < i; ++source) {
        if (last_reader[source] == i) idle.push_back(steps_[source].buffer);
      }
    }
  }

  std::vector<Input> inputs_;
  std::vector<Step> steps_;
  size_t widest_ = 1;
  size_t buffers_ = 0;
};

bp::Value result_of(const bp::Call& call) { return call.node(call.num_nodes() - 1).output(0); }

class Fused {
 public:
  /// For each input that is broadcast, a walk over it.
  using Plan = std::vector<std::optional<Walk>>;

  explicit Fused(bp::Call& call) : steps_(Matcher(call)) {
    const bp::Value y = result_of(call);
    for (const Steps::Input& input : steps_.inputs()) {
      const bp::Value x = call.value(input.value);
      if (x.dtype() == y.dtype() && is_as_large(x, y)) call.reuse(y, x);
    }
  }

  Plan specialize(bp::Call& call) const {
    const bp::Value y = result_of(call);
    Plan plan;
    for (const Steps::Input& input : steps_.inputs()) {
      const bp::Value x = call.value(input.value);
      std::optional<Walk>& walk = plan.emplace_back();
      if (input.single || x.size() == y.size()) continue;
      walk.emplace(shape_of(y), std::vector<Shape>{broadcast_strides(shape_of(x), y.rank())});
    }
    call.reserve_scratch(machine_of(call).workers() * steps_.scratch_bytes());
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const bp::Value y = result_of(call);
    const auto run_range = [&](size_t at, size_t end, size_t worker) {
      std::byte* const scratch = call.scratch<std::byte>() + (worker * steps_.scratch_bytes());
      std::array<const void*, 3 * kMostNodes> pieces{};
      for (size_t count = 0; at < end; at += count) {
        count = std::min(steps_.piece(), end - at);
        for (size_t i = 0; i < plan.size(); ++i) {
          const Steps::Input& input = steps_.inputs()[i];
          const char* x = call.value(input.value).data<char>();
          pieces[i] = plan[i] ? spread(*plan[i], x, input.width, at, count, scratch + input.buffer)
                              : x + (input.single ? 0 : at * input.width);
        }
        steps_.run(pieces.data(), scratch, y.data<char>() + (at * width_of(y.dtype())), count);
      }
    };
    machine_of(call).parallel_ranges(y.size(), grain_for(1), run_range);
  }

 private:
  /// Writes out some positions of a broadcast input.
  static const void* spread(const Walk& walk, const char* x, size_t width, size_t first,
                            size_t count, std::byte* piece) {
    const bool repeats = walk.inner().strides[0] == 0;
    walk.for_each(first, first + count, [&](const Walk::Offsets& at, size_t position, size_t run) {
      std::byte* to = piece + ((position - first) * width);
      const char* from = x + (at[0] * width);
      repeats ? fill_elements(to, from, width, run) : copy_bytes(to, from, run * width);
    });
    return piece;
  }

  Steps steps_;
};

/// Nodes that make codes from the codes of one tensor, and from constants.
class Tabulated {
 public:
  explicit Tabulated(bp::Call& call) : table_(tabulate(call)) {
    call.reuse(result_of(call), call.value(x_));
  }

  void run(bp::Call& call) const {
    const bp::Value y = result_of(call);
    table_.apply_in_parallel(machine_of(call), call.value(x_).data(), y.data(), y.size());
  }

 private:
  CodeTable tabulate(const bp::Call& call) {
    const Steps steps{Matcher(call)};
    const CodeTable::Bytes codes = CodeTable::every_code();
    std::vector<const void*> inputs;
    for (const Steps::Input& input : steps.inputs()) {
      if (!input.single) x_ = input.value;
      inputs.push_back(input.single ? call.constant(call.value(input.value)) : codes.data());
    }
    CodeTable::Bytes results{};
    std::vector<std::byte> scratch(steps.scratch_bytes());
    steps.run(inputs.data(), scratch.data(), results.data(), results.size());
    return {machine_of(call), results};
  }

  int32_t x_ = -1;
  CodeTable table_;
};

bool can_fuse(const Matcher& matcher, int32_t index) {
  const bp::Node node = matcher.node(index);
  if (!matcher.is(index, node.op()) || node.foldable() || !node.input(0) || !node.output(0)) {
    return false;
  }
  const Operation operation(matcher, node);
  if (operation.loop == nullptr || operation.widens || operation.reads_limits) return false;
  if (node.op().ends_with("izeLinear")) {
    return is_single(node.input(1)) && (!node.input(2) || is_single(node.input(2)));
  }
  return node.op() == "Clip" || node.num_inputs() == operation.operands;
}

/// Grows backwards from a node, over the makers of values that nothing else needs.
class Growth {
 public:
  Growth(const Matcher& matcher, int32_t root) : matcher_(matcher) { add(root); }

  /// The latest maker is tried first, so that all the readers of a value are settled before it.
  bool grow() {
    while (!makers_.empty() && nodes.size() < kMostNodes) {
      const int32_t maker = makers_.extract(std::prev(makers_.end())).value();
      if (!can_fuse(matcher_, maker)) continue;
      const bp::Value value = matcher_.node(maker).output(0);
      const auto& readers = matcher_.readers(value);
      const auto inside = [&](int32_t node) { return std::ranges::count(nodes, node) != 0; };
      if (value.is_output() || !is_as_large(value, matcher_.node(nodes[0]).output(0)) ||
          !std::ranges::all_of(readers, inside)) {
        continue;
      }
      variables_.erase(value.index());
      add(maker);
      return true;
    }
    return false;
  }

  bool reads_one_code() const {
    if (variables_.size() != 1) return false;
    const bp::Value x = matcher_.call().value(*variables_.begin());
    return is_code(x) && !is_single(x);
  }

  std::vector<int32_t> nodes;

 private:
  void add(int32_t index) {
    nodes.push_back(index);
    const bp::Node node = matcher_.node(index);
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      const bp::Value value = node.input(i);
      if (!value || (is_single(value) && matcher_.call().constant(value) != nullptr)) continue;
      variables_.insert(value.index());
      if (matcher_.producer(value) >= 0) makers_.insert(matcher_.producer(value));
    }
  }

  const Matcher& matcher_;
  std::set<int32_t> makers_;
  std::set<int32_t> variables_;  ///< The values from outside, but for single constants.
};

}  // namespace

void group_elementwise(Matcher& matcher) {
  for (int32_t root = matcher.num_nodes(); root-- > 0;) {
    if (!matcher.is(root, "QuantizeLinear") || !can_fuse(matcher, root)) continue;
    std::vector<int32_t> longest;
    for (Growth growth(matcher, root); growth.grow();) {
      if (growth.reads_one_code()) longest = growth.nodes;
    }
    if (!longest.empty()) matcher.propose<Tabulated>(longest);
  }
  for (int32_t root = matcher.num_nodes(); root-- > 0;) {
    if (!can_fuse(matcher, root)) continue;
    Growth growth(matcher, root);
    while (growth.grow()) {
    }
    if (growth.nodes.size() > 1) matcher.propose<Fused>(growth.nodes);
  }
}

}  // namespace backplane::cpu
