#include "isolate/graph_form.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace bp::isolate {
namespace {

void put_attribute(Message& message, const bp_attribute& attribute) {
  message.put_text(attribute.name).put(attribute.kind, attribute.count);
  if (attribute.kind == BP_ATTR_INTS) {
    message.put_array(attribute.ints, attribute.count);
  } else if (attribute.kind == BP_ATTR_FLOATS) {
    message.put_array(attribute.floats, attribute.count);
  } else if (attribute.kind == BP_ATTR_STRINGS) {
    for (const char* text : std::span(attribute.strings, attribute.count)) message.put_text(text);
  } else {
    put_type(message, *attribute.tensor);
    message.put(Where::here).put_bytes(first_byte(*attribute.tensor), extent(*attribute.tensor));
  }
}

}  // namespace

std::string name_nodes(std::span<const bp_node* const> nodes) {
  constexpr size_t kShown = 4;
  std::vector<std::string> names;
  for (const bp_node* node : nodes) {
    if ((node->flags & BP_NODE_FOLDABLE) != 0) continue;
    names.emplace_back();
    if (names.size() <= kShown + 1)
      names.back() = concat(quote(node->name), " (", printable(node->op), ")");
  }
  return join(names, kShown);
}

size_t extent(const bp_value& value) {
  if (value.rank < 0) return 0;
  size_t elements = 1;
  for (int32_t axis = 0; axis < value.rank; ++axis) {
    const int64_t length = value.shape[axis];
    if (length <= 0) return 0;
    if (value.strides == nullptr) elements *= length;
    if (value.strides != nullptr) elements += (length - 1) * value.strides[axis];
  }
  return ((elements * bits(static_cast<DType>(value.dtype))) + 7) / 8;
}

void put_nodes(Message& message, const bp_graph& graph) {
  message.put(graph.num_nodes);
  for (const bp_node* node : std::span(graph.nodes, graph.num_nodes)) {
    message.put_text(node->name).put_text(node->domain).put_text(node->op).put(node->flags);
    message.put_array(node->inputs, node->num_inputs).put_array(node->outputs, node->num_outputs);
    message.put(node->num_attributes);
    for (const bp_attribute* attribute : std::span(node->attributes, node->num_attributes))
      put_attribute(message, *attribute);
  }
}

void put_type(Message& message, const bp_value& value) {
  const size_t axes = std::max(value.rank, 0);
  message.put(value.dtype, value.flags, value.rank, value.constant_id, value.strides != nullptr);
  message.put_array(value.shape, axes);
  if (value.strides != nullptr) message.put_array(value.strides, axes);
}

void put_host_bytes(Message& message, const void* bytes, size_t size) {
  if (const SharedPlace place = find_shared(bytes); place.file) {
    message.put_place(place);
  } else {
    message.put(Where::here).put_bytes(bytes, size);
  }
}

bp_address read_buffer(Reader& reader, const FindFile& find) {
  bp_address address{sizeof address, nullptr, nullptr, 0};
  const auto where = reader.as<Where>();
  if (where == Where::here) {
    address.buffer = const_cast<char*>(reader.text());
  } else if (where == Where::shared) {
    char* start = find(reader.word());
    address.buffer = start + reader.word();
  } else {
    address.buffer = from_handle(reader.word());
    address.offset = reader.word();
  }
  return address;
}

bp_value read_value(Reader& reader, const FindFile& find) {
  bp_value value{};
  value.size = sizeof value;
  value.dtype = reader.as<bp_dtype>();
  value.flags = reader.as<uint32_t>();
  value.rank = reader.as<int32_t>();
  value.constant_id = reader.word();
  const bool strided = reader.as<bool>();
  value.shape = reader.array<int64_t>().data();
  if (strided) value.strides = reader.array<int64_t>().data();
  const bp_address address = read_buffer(reader, find);
  value.buffer = address.buffer;
  value.offset = address.offset;
  return value;
}

Nodes::Nodes(Reader& reader) {
  for (size_t left = reader.count(); left > 0; --left) {
    NodeStore& store = nodes_.emplace_back();
    bp_node& node = store.raw;
    node.size = sizeof node;
    node.name = reader.text();
    node.domain = reader.text();
    node.op = reader.text();
    node.flags = reader.as<uint32_t>();
    const std::span inputs = reader.array<int32_t>();
    node.num_inputs = inputs.size();
    node.inputs = inputs.data();
    const std::span outputs = reader.array<int32_t>();
    node.num_outputs = outputs.size();
    node.outputs = outputs.data();
    node.num_attributes = reader.count();
    for (size_t i = 0; i < node.num_attributes; ++i)
      store.attributes.push_back(read_attribute(reader));
    node.attributes = store.attributes.data();
    list_.push_back(&node);
  }
}

const bp_attribute* Nodes::read_attribute(Reader& reader) {
  AttributeStore& store = attributes_.emplace_back();
  bp_attribute& raw = store.raw;
  raw.size = sizeof raw;
  raw.name = reader.text();
  raw.kind = reader.as<int32_t>();
  raw.count = reader.word();
  if (raw.kind == BP_ATTR_INTS) {
    raw.ints = reader.array<int64_t>().data();
  } else if (raw.kind == BP_ATTR_FLOATS) {
    raw.floats = reader.array<float>().data();
  } else if (raw.kind == BP_ATTR_STRINGS) {
    for (size_t i = 0; i < raw.count; ++i) store.strings.push_back(reader.text());
    raw.strings = store.strings.data();
  } else {
    store.tensor = read_value(reader, {});
    raw.tensor = &store.tensor;
  }
  return &raw;
}

const bp_graph* Values::read(Reader& reader, const Nodes& nodes, const FindFile& find) {
  values_.resize(reader.count());
  list_.clear();
  for (bp_value& value : values_) {
    value = read_value(reader, find);
    list_.push_back(&value);
  }
  graph_ = {sizeof graph_, nodes.list().size(), nodes.list().data(), list_.size(), list_.data()};
  return &graph_;
}

bp_value& Values::at(int32_t index) {
  if (index < 0 || index >= std::ssize(values_))
    fail(BP_INVALID, "value ", index, " is not in the kernel's graph");
  return values_[index];
}

}  // namespace bp::isolate
