#include "launch.hpp"

namespace sim {
namespace {

/// 0 while the shape is unknown.
size_t bytes_of(const bp_value& value) {
  size_t bits = value.rank < 0 ? 0 : bp::bits(static_cast<bp::DType>(value.dtype));
  for (int32_t axis = 0; axis < value.rank; ++axis) bits *= std::max<int64_t>(0, value.shape[axis]);
  return (bits + 7) / 8;
}

/// Changes every element by more than any tolerance. An integer's lowest bit flips. A float changes
/// its sign, and grows to 2 if it is smaller: that is the top bit of its exponent alone.
void spoil(bp::Value output) {
  auto* const bytes = output.data<uint8_t>();
  const auto is_set = [=](size_t bit) { return ((bytes[bit / 8] >> (bit % 8)) & 1) != 0; };
  const auto flip = [=](size_t bit) { bytes[bit / 8] ^= 1U << (bit % 8); };
  const size_t width = bp::bits(output.dtype());
  const bool real = std::strchr(name(output.dtype()), 'f') != nullptr;
  for (size_t first = 0; first < output.size() * width; first += width) {
    const size_t sign = first + width - 1;
    flip(real ? sign : first);
    for (size_t bit = first; real && !is_set(sign - 1); ++bit) {
      if (is_set(bit) || bit == sign - 1) flip(bit);
    }
  }
}

}  // namespace

template <class T>
const T* Launch::keep(const T* first, size_t count) {
  if (first == nullptr || count == 0) return nullptr;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
  std::vector<uint8_t>& copy = kept_.emplace_back(count * sizeof(T));
  return static_cast<const T*>(std::memcpy(copy.data(), first, copy.size()));
}

const char* Launch::keep(const char* text) {
  return text == nullptr ? "" : keep(text, std::strlen(text) + 1);
}

const bp_attribute* Launch::keep(const bp_attribute& attribute) {
  bp_attribute copy = attribute;
  copy.name = keep(attribute.name);
  if (attribute.kind == BP_ATTR_INTS) copy.ints = keep(attribute.ints, attribute.count);
  if (attribute.kind == BP_ATTR_FLOATS) copy.floats = keep(attribute.floats, attribute.count);
  if (attribute.kind == BP_ATTR_STRINGS) {
    std::vector<const char*> strings;
    for (size_t i = 0; i < attribute.count; ++i) strings.push_back(keep(attribute.strings[i]));
    copy.strings = keep(strings.data(), strings.size());
  }
  if (attribute.kind == BP_ATTR_TENSOR) {
    bp_value on_host = *attribute.tensor;
    on_host.flags |= BP_VALUE_HOST;
    Tensor tensor;
    describe(tensor, on_host);
    tensor.value.shape = keep(tensor.shape.data(), tensor.shape.size());
    copy.tensor = keep(&tensor.value, 1);
  }
  return keep(&copy, 1);
}

const bp_node* Launch::keep(const bp_node& node) {
  bp_node copy = node;
  std::vector<const bp_attribute*> attributes;
  for (size_t i = 0; i < node.num_attributes; ++i) attributes.push_back(keep(*node.attributes[i]));
  copy.name = keep(node.name);
  copy.domain = keep(node.domain);
  copy.op = keep(node.op);
  copy.inputs = keep(node.inputs, node.num_inputs);
  copy.outputs = keep(node.outputs, node.num_outputs);
  copy.attributes = keep(attributes.data(), attributes.size());
  return keep(&copy, 1);
}

Launch::Launch(const bp::Call& call, const Settings& settings, Memory& memory, int device)
    : settings_(settings),
      memory_(memory),
      device_(device),
      tensors_(call.num_values()),
      graph_(*call.raw_call().graph) {
  std::vector<const bp_node*> nodes;
  for (size_t n = 0; n < call.num_nodes(); ++n) {
    const bp::Node node = call.node(n);
    nodes.push_back(keep(node.raw()));
    for (size_t i = 0; i < node.num_outputs(); ++i) {
      if (!node.output(i)) continue;
      Tensor& tensor = tensors_[node.output(i).index()];
      tensor.written = call.num_nodes() == 1 || node.output(i).is_output();
      tensor.inner = !tensor.written;
    }
  }
  std::vector<const bp_value*> values;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    describe(tensors_[i], *graph_.values[i]);
    values.push_back(&tensors_[i].value);
  }
  graph_.nodes = keep(nodes.data(), nodes.size());
  graph_.values = keep(values.data(), values.size());
  check_overlaps();
}

void Launch::describe(Tensor& tensor, const bp_value& value) {
  if (value.strides != nullptr) throw bp::Error(BP_FAILED, "sim was given a strided tensor");
  tensor.shape.assign(value.shape, value.shape + std::max(0, value.rank));
  tensor.value = value;
  tensor.value.shape = tensor.shape.data();
  tensor.value.buffer = nullptr;
  tensor.value.offset = 0;
  const size_t bytes = bytes_of(value);
  if (bytes == 0 || tensor.inner) return;
  if ((value.flags & BP_VALUE_HOST) != 0) {
    const auto* first = static_cast<const uint8_t*>(value.buffer) + value.offset;
    tensor.value.buffer = kept_.emplace_back(first, first + bytes).data();
    return;
  }
  memory_.resolve(device_, value.buffer, value.offset, bytes);
  tensor.buffer = value.buffer;
  tensor.offset = value.offset;
}

void Launch::map(Tensor& tensor) {
  if (tensor.inner) {
    tensor.value.flags |= BP_VALUE_OUTPUT;
    tensor.value.buffer = kept_.emplace_back(bytes_of(tensor.value)).data();
  }
  if (tensor.buffer == nullptr) return;
  tensor.bytes = memory_.resolve(device_, tensor.buffer, tensor.offset, bytes_of(tensor.value));
  tensor.value.buffer = tensor.bytes.get();
}

void Launch::check_overlaps() const {
  for (const Tensor& output : tensors_) {
    if (!output.written) continue;
    for (const Tensor& other : tensors_) {
      if (&other != &output && output.buffer != nullptr && other.buffer == output.buffer &&
          other.offset < output.offset + bytes_of(output.value) &&
          output.offset < other.offset + bytes_of(other.value)) {
        throw bp::Error(BP_FAILED, device_id(device_) + " was given an output of " +
                                       graph_.nodes[0]->op + " that overlaps another tensor");
      }
    }
  }
}

bool Launch::needs_call() const {
  return std::ranges::any_of(tensors_, [](const Tensor& tensor) {
    return tensor.value.rank < 0 || std::ranges::count(tensor.shape, -1) > 0;
  });
}

void Launch::run(const Reference& reference, const bp::Call* call) {
  const auto set_output = [&](int32_t value, const bp::Shape& shape) {
    Tensor& tensor = tensors_[value];
    if (call == nullptr) {
      if (shape == tensor.shape) return;
      throw bp::Error(BP_FAILED, "sim was given an output of the wrong shape");
    }
    call->set_output(call->value(value), call->value(value).dtype(), shape);
    describe(tensor, call->value(value).raw());
    map(tensor);
  };
  for (Tensor& tensor : tensors_) map(tensor);
  for (size_t n = 0; n < graph_.num_nodes; ++n) {
    const bp::Node node(&graph_, n);
    // Only views have no kernel.
    if (settings_.find(node.op()) == nullptr) {
      if (node.input(0).size() != 0)
        std::memcpy(node.output(0).data(), node.input(0).data(), node.input(0).bytes());
      continue;
    }
    const DeclaredOp& op = *settings_.find(node.op());
    const bp_graph alone{sizeof alone, 1, graph_.nodes + n, graph_.num_values, graph_.values};
    bool computes = call != nullptr;
    for (size_t i = 0; i < node.num_outputs(); ++i)
      computes = computes || (node.output(i) && node.output(i).size() != 0);
    try {
      if (computes) reference.call(*op.row, op.row->kernel->run, alone, set_output);
    } catch (const bp::Error& error) {
      if (call != nullptr) throw;
      // By now the core cannot tell which node failed.
      throw bp::Error(error.status(), std::string(node.op()) + ": " + error.what());
    }
    misbehave(node, op.fault);
  }
}

void Launch::misbehave(bp::Node node, Fault fault) {
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    const bp::Value output = node.output(i);
    if (!output || output.size() == 0) continue;
    if (fault == Fault::wrong) spoil(output);
    if (fault == Fault::overrun && !tensors_[output.index()].inner) {
      const Tensor& tensor = tensors_[output.index()];
      const auto next = memory_.resolve(device_, tensor.buffer, tensor.offset + output.bytes(), 1);
      *next = ~*next;
    }
  }
}

}  // namespace sim
