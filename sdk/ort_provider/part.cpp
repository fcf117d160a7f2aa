// Weights stay in the host's memory. It shows them while compiling, with no promise that they stay
// there, and passes them to every run, where they do stay. So the program is made from the first
// addresses, and the first run makes it again if it finds that they have changed.
#include "ort_provider/part.hpp"

#include <backplane/graph.h>

#include <numeric>

namespace backplane::ort {
namespace {

/// Smaller constants are copied, because the host shows temporary copies of them.
constexpr size_t kLeastBorrowed = 4096;
/// Copying fewer bytes of outputs is quicker than working out their shapes beforehand.
constexpr size_t kLeastWrittenInPlace = 65536;

NodeIds all_nodes(const Graph& graph) {
  NodeIds ids(graph.nodes.size());
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

/// The host frees a body along with its node.
void copy_constants_of_bodies(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) {
      for (auto& [name, value] : body.values) {
        if (value.constant) value.constant = copy_of(value.constant);
      }
      copy_constants_of_bodies(body);
    }
  }
}

bool needs_a_device(const Plan& plan) {
  for (size_t i = 0; i < bp_plan_num_nodes(plan.get()); ++i) {
    const std::string_view how = detail::sized<bp_plan_node>(bp_plan_get_node, plan.get(), i).how;
    if (how != "skipped" && how != "folded" && how != "shape") return true;
  }
  return false;
}

}  // namespace

Part::Part(const Host& host, Runtime runtime, Graph graph, const Names& inputs, Names outputs,
           Options options)
    : host_(host),
      runtime_(std::move(runtime)),
      graph_(std::move(graph)),
      outputs_(std::move(outputs)),
      options_(std::move(options)) {
  std::unordered_map<std::string_view, size_t> positions;
  for (size_t i = 0; i < inputs.size(); ++i) positions[inputs[i]] = i;
  bool mapped = false;
  for (auto& [name, value] : graph_.values) {
    const auto position = positions.find(name);
    const bool passed = position != positions.end();
    if (!value.constant) {
      if (passed) inputs_.push_back({name, position->second, nullptr});
    } else if (passed && value.constant.bytes() >= kLeastBorrowed) {
      weights_.push_back({name, position->second, value.constant.data()});
      mapped = mapped || value.external;
    } else {
      value.constant = copy_of(value.constant);
    }
  }
  copy_constants_of_bodies(graph_);
  // `last_only` changes the shapes of outputs, which the model of shapes does not have.
  const NodeIds nodes = all_nodes(graph_);
  in_place_ = std::ranges::count(options_, "last_only", &Options::value_type::first) == 0 &&
              !needs_a_device(runtime_.plan(build_shape_model(graph_, nodes, outputs_), options_));
  // External data is sure to move, as the host maps it again for the session.
  if (!mapped) make_programs();
  const Plan plan =
      mapped ? runtime_.plan(build_model(graph_, nodes, outputs_), options_) : program_.plan();
  summary_ = plan.report() + (in_place_ ? "Large outputs are written in place."
                                        : "Outputs are copied, as only a run gives their shapes.");
}

void Part::make_programs() {
  const NodeIds nodes = all_nodes(graph_);
  program_ = shapes_ = {};
  if (in_place_)
    shapes_ = runtime_.compile(build_shape_model(graph_, nodes, outputs_), "", options_);
  program_ = runtime_.compile(build_model(graph_, nodes, outputs_), "", options_);
}

void Part::bind_weights(OrtKernelContext* context) {
  const std::scoped_lock lock(binding_);
  if (bound_) return;
  for (Slot& weight : weights_) {
    const Tensor tensor = input(context, weight);
    if (tensor.data() != weight.address) program_ = {};
    graph_.values.at(weight.name).constant = tensor;
  }
  if (!program_) make_programs();
  graph_ = {};
  bound_ = true;
}

Tensor Part::input(OrtKernelContext* context, const Slot& slot) const {
  return borrow(host_,
                host_.get<const OrtValue*>(&OrtApi::KernelContext_GetInput, context, slot.index));
}

Tensor Part::output(OrtKernelContext* context, size_t index, const Shape& shape) const {
  auto* value = host_.get<OrtValue*>(&OrtApi::KernelContext_GetOutput, context, index, shape.data(),
                                     shape.size());
  Tensor tensor = borrow(host_, value);
  if (tensor.bytes() > 0 &&
      tensor.data() != host_.get<void*>(&OrtApi::GetTensorMutableData, value)) {
    throw Error(BP_INVALID, "the memory of '" + outputs_[index] + "' is not aligned for its type");
  }
  return tensor;
}

void Part::run(OrtKernelContext* context) {
  if (!bound_) bind_weights(context);
  Inputs inputs;
  inputs.reserve(inputs_.size());
  for (const Slot& slot : inputs_) inputs.emplace_back(slot.name, input(context, slot));

  // The host gives an output's memory once, for a shape that must then be right.
  RunOptions options;
  if (in_place_ && !small_outputs_) {
    for (const Tensor& shape : shapes_.run(inputs)) {
      options.outputs.push_back(
          output(context, options.outputs.size(), shape.to_vector<int64_t>()));
    }
  }
  const std::vector<Tensor> results = program_.run(inputs, options);
  size_t bytes = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (options.outputs.empty()) output(context, i, results[i].shape()).copy_from(results[i]);
    bytes += results[i].bytes();
  }
  small_outputs_ = bytes < kLeastWrittenInPlace;
}

}  // namespace backplane::ort
