#include <algorithm>
#include <array>
#include <backplane/kit/walk.hpp>
#include <backplane/plugin.hpp>
#include <cstring>

namespace bp = backplane::plugin;

namespace {

/// The ops that the compiler has. A unary one ignores `b`.
struct Operation {
  const char* name;
  float (*apply)(float a, float b);
};
constexpr std::array<Operation, 3> kOperations{{
    {"Add", [](float a, float b) { return a + b; }},
    {"Mul", [](float a, float b) { return a * b; }},
    {"Relu", [](float a, float /*b*/) { return std::max(a, 0.0F); }},
}};

/// The node's place in kOperations, or -1.
int32_t opcode(const bp::Node& node) {
  const auto found = std::find_if(kOperations.begin(), kOperations.end(),
                                  [&](const Operation& known) { return node.op() == known.name; });
  return found == kOperations.end() ? -1 : static_cast<int32_t>(found - kOperations.begin());
}

/// Operands go by their index in the call's graph, which is the same at every stage.
struct Instruction {
  int32_t opcode, a, b, result;
};

/// Stands in for your compiler. Another process may load its result, so that must hold no pointer.
std::string compile(const bp::Call& call) {
  std::string blob;
  for (size_t i = 0; i < call.num_nodes(); ++i) {
    const bp::Node node = call.node(i);
    const Instruction step{opcode(node), node.input(0).index(),
                           node.input(node.num_inputs() - 1).index(), node.output(0).index()};
    blob.append(reinterpret_cast<const char*>(&step), sizeof step);
  }
  call.host().log(BP_LOG_INFO, "acme compiled a graph");
  return blob;
}

/// A graph of any size, one node too. To read weights, add a constructor that takes the call.
struct Graph {
  struct Loaded {
    std::vector<Instruction> code;
    std::vector<std::optional<size_t>> scratch;  ///< For each value that has no buffer, its place.
  };

  /// Runs once for each set of shapes. Call bp::refuse here for those that you cannot compile.
  Loaded specialize(bp::Call& call) const {
    // The key has the nodes, weights, shapes and this plugin's options and build. Put anything else
    // that the result depends on, such as your compiler's version, in the name.
    const std::string blob = call.cached("graph", [&] { return compile(call); });
    Loaded loaded;
    loaded.code.resize(blob.size() / sizeof(Instruction));
    std::memcpy(loaded.code.data(), blob.data(), blob.size());
    loaded.scratch.resize(call.num_values());
    for (const Instruction& step : loaded.code) {
      const bp::Value result = call.value(step.result);
      if (!result.is_output()) loaded.scratch[step.result] = call.reserve_scratch(result.bytes());
    }
    return loaded;
  }

  /// Stands in for your runtime. It must write every value for which is_output() holds.
  void run(bp::Call& call, const Loaded& loaded) const {
    const auto address = [&](int32_t value) {
      const std::optional<size_t> place = loaded.scratch[value];
      return place ? call.scratch<float>(*place) : call.value(value).data<float>();
    };
    for (const Instruction& step : loaded.code) {
      const bp::Shape shape = call.value(step.result).shape().to_vector();
      const auto strides = [&](int32_t value) {
        return bp::broadcast_strides(call.value(value).shape().to_vector(), shape.size());
      };
      const bp::Walk walk(shape, {strides(step.a), strides(step.b)});
      const bp::Walk::Offsets next = walk.inner().strides;
      const float* a = address(step.a);
      const float* b = address(step.b);
      float* y = address(step.result);
      walk.for_each(0, walk.size(), [&](bp::Walk::Offsets at, size_t first, size_t count) {
        for (size_t i = 0; i < count; ++i, at[0] += next[0], at[1] += next[1]) {
          y[first + i] = kOperations[step.opcode].apply(a[at[0]], b[at[1]]);
        }
      });
    }
  }
};

/// Offers all that the compiler has as one group. Where other nodes lie between, such as the
/// Reshape nodes that this passes over, Backplane cuts it into parts.
void offer_all(bp::Call& call) {
  std::vector<int32_t> nodes;
  for (size_t i = 0; i < call.num_nodes(); ++i) {
    if (opcode(call.node(i)) >= 0) nodes.push_back(static_cast<int32_t>(i));
  }
  if (!nodes.empty()) call.propose<Graph>(nodes);
}

}  // namespace

BACKPLANE_PLUGIN("acme", "1.0", plugin) {
  // The table decides which nodes come to this device, and so which ones `offer_all` sees.
  for (const Operation& known : kOperations) plugin.op<Graph>(known.name, {bp::DType::f32});
  plugin.group(offer_all);
}
