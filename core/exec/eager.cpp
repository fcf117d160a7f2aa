#include "exec/eager.hpp"

#include <algorithm>
#include <array>

#include "exec/context.hpp"
#include "exec/inputs.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

constexpr size_t kCachedPrograms = 1024;
/// A key has all the attributes of its op, and the program has them again.
constexpr size_t kCachedKeyBytes = size_t{8} << 20U;
constexpr size_t kUsualKeyBytes = 256;

/// The one device that the inputs are on; null for plain host memory.
DevicePtr common_device(std::string_view op, std::span<const Tensor* const> inputs) {
  const Tensor* first = nullptr;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* input = inputs[i];
    if (input == nullptr) continue;
    if (first != nullptr && first->buffer->device() == input->buffer->device()) {
      if (!first->device) first = input;
      continue;
    }

    const OpDef* def = i > 0 && !input->buffer->device() ? find_op(op) : nullptr;
    if (def != nullptr && !def->inputs.empty() && def->input(i).shape_input) continue;
    if (first == nullptr) {
      first = input;
      continue;
    }
    fail(BP_INVALID, "the inputs of ", printable(op), " are on two devices, ", device_name(*first),
         " and ", device_name(*input), ". Move them to one first");
  }
  return first == nullptr ? nullptr : first->device;
}

void add_bytes(std::string& key, const void* bytes, size_t size) {
  key.append(reinterpret_cast<const char*>(&size), sizeof size);
  if (size > 0) key.append(static_cast<const char*>(bytes), size);
}

template <class T>
void add_items(std::string& key, const std::vector<T>& items) {
  add_bytes(key, items.data(), items.size() * sizeof(T));
}

void add_items(std::string& key, const std::vector<std::string>& items) {
  for (const std::string& item : items) add_bytes(key, item.data(), item.size());
}

void add_items(std::string& key, const ConstantPtr& tensor) {
  const Bytes bytes = tensor->load();
  key += static_cast<char>(tensor->dtype);
  add_items(key, tensor->shape);
  add_bytes(key, bytes.data, bytes.size);
}

/// A caller writes `alpha=2` as readily as `alpha=2.0`.
void accept_ints_as_floats(Node& node) {
  const OpDef* op = find_op(node.op);
  if (op == nullptr) return;
  for (const AttributeDef& def : op->attributes) {
    const auto ints = node.get_ints(def.name);
    if (ints.empty() ||
        (def.kind != AttributeDef::Kind::kFloat && def.kind != AttributeDef::Kind::kFloats))
      continue;
    node.attributes[def.name] = std::vector<float>(ints.begin(), ints.end());
  }
}

std::shared_ptr<const Model> one_node(std::string_view op, const EagerOps::Attributes& attributes,
                                      std::span<const Tensor* const> inputs, size_t outputs) {
  auto model = std::make_shared<Model>();
  Graph& graph = model->graph;
  Node& node = graph.nodes.emplace_back();
  node.name = node.op = op;
  node.attributes = attributes;
  node.origins = {0};
  for (size_t i = 0; i < inputs.size(); ++i) {
    node.inputs.push_back(kAbsent);
    if (inputs[i] == nullptr) continue;
    Facts facts = tensor_facts(inputs[i]->dtype, inputs[i]->shape);
    for (Dim& dim : *facts.shape) dim = Dim::symbol();
    const size_t rank = inputs[i]->shape.size();
    model->inputs.push_back(
        {concat("input ", i), inputs[i]->dtype, Shape(rank, -1), std::vector<std::string>(rank)});
    graph.inputs.push_back(node.inputs[i] =
                               graph.add_value(model->inputs.back().name, std::move(facts)));
  }
  for (size_t i = 0; i < outputs; ++i) {
    model->outputs.emplace_back().name = concat("output ", i);
    node.outputs.push_back(graph.add_value(model->outputs.back().name));
  }
  graph.outputs = node.outputs;
  model->nodes.push_back({node.name, node.op, {}});
  if (node.op == "If" || node.op == "Loop")
    fail(BP_INVALID, node.op, " needs a model to hold its body");
  accept_ints_as_floats(node);
  complete(node);
  return model;
}

}  // namespace

std::shared_ptr<Program> EagerOps::program_for(std::string_view op, const Attributes& attributes,
                                               std::span<const Tensor* const> inputs,
                                               size_t outputs, const Device* device) {
  std::string key;
  key.reserve(kUsualKeyBytes);
  add_bytes(key, op.data(), op.size());
  const std::array<uintptr_t, 3> counts{reinterpret_cast<uintptr_t>(device), inputs.size(),
                                        outputs};
  add_bytes(key, counts.data(), sizeof counts);
  for (const Tensor* input : inputs) {
    key += static_cast<char>(input == nullptr ? DType::unknown : input->dtype);
    key += static_cast<char>(input == nullptr ? 0 : input->shape.size());
  }
  for (const auto& [name, attribute] : attributes) {
    add_bytes(key, name.data(), name.size());
    key += static_cast<char>(attribute.index());
    std::visit([&](const auto& items) { add_items(key, items); }, attribute);
  }
  std::shared_ptr<Program> known;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = programs_.find(key); found != programs_.end()) known = found->second;
  }
  if (known && !known->has_lost_device()) return known;
  if (known) trim();
  Options options = runtime_->options();
  options["device"] = device != nullptr ? device->name() : kHostDevices;
  options.erase("last_only");
  std::erase_if(options, [](const auto& option) {
    return option.first.starts_with(kPinPrefix) || option.first.starts_with(kDimPrefix);
  });
  auto program = make_program(runtime_, one_node(op, attributes, inputs, outputs), options);
  decltype(programs_) dropped;
  const std::scoped_lock lock(mutex_);
  if (key.size() > kCachedKeyBytes) return program;
  if (programs_.size() >= kCachedPrograms || key_bytes_ + key.size() > kCachedKeyBytes) {
    dropped.swap(programs_);
    key_bytes_ = 0;
  }
  key_bytes_ += key.size();
  return programs_.try_emplace(std::move(key), program).first->second;
}

void EagerOps::trim() {
  decltype(programs_) dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(programs_);
  key_bytes_ = 0;
}

std::shared_ptr<EagerOps> make_eager_ops(const RuntimePtr& runtime) {
  auto ops = std::make_shared<EagerOps>(runtime);
  runtime->on_trim(std::shared_ptr<std::function<void()>>(ops, &ops->trim_));
  return ops;
}

void EagerOps::run(std::string_view op, const Attributes& attributes,
                   std::span<const Tensor* const> inputs, std::span<Tensor* const> outputs) {
  const DevicePtr device = common_device(op, inputs);
  if (device && !runtime_->owns(*device))
    fail(BP_INVALID, "the inputs are on ", device->name(), " of another runtime");
  std::vector<const Tensor*> present;
  if (std::ranges::count(inputs, nullptr) > 0)
    std::ranges::remove_copy(inputs, std::back_inserter(present), nullptr);
  RunArguments arguments;
  arguments.inputs = std::ranges::count(inputs, nullptr) > 0 ? present : inputs;
  arguments.outputs = outputs;
  arguments.keep_on_device = true;
  arguments.frugal = true;
  program_for(op, attributes, inputs, outputs.size(), device.get())->run(arguments);
  for (Tensor* output : outputs) {
    if (output->device != device) *output = move_tensor(*output, device);
  }
}

}  // namespace bp
