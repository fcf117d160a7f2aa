// The field numbers are those of onnx.proto.
#include "onnx/parse/messages.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "onnx/parse/limits.hpp"
#include "onnx/parse/wire.hpp"

namespace bp::onnx {
namespace {

/// Parsed records are far larger than the few bytes that a file needs for one.
constexpr size_t kItemsPerRecord = 4;
/// Those that become a value of the graph are larger still.
constexpr size_t kItemsPerValue = 16;

void parse_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (const Field& field : Fields(message)) {
    if (field.number == 1) domain = domain_name(field.text());
    if (field.number == 2) version = field.integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

std::vector<Dimension> parse_shape(std::string_view message) {
  std::vector<Dimension> shape;
  for (const Field& entry : Fields(message)) {
    if (entry.number != 1) continue;
    if (shape.size() == kMaxRank) throw OverLimit(kMaxRank, "dimensions in a tensor");
    Dimension& dimension = shape.emplace_back();
    for (const Field& field : Fields(entry.text())) {
      if (field.number == 1) dimension.extent = field.integer();
      if (field.number == 2) dimension.name = field.text();
    }
  }
  return shape;
}

/// The message in field 1, where sequences and optionals keep the type of what they hold.
std::string_view held_type(std::string_view message) {
  std::string_view held;
  for (const Field& field : Fields(message)) {
    if (field.number == 1) held = field.text();
  }
  return held;
}

TypeProto parse_type(std::string_view message) {
  enum : uint64_t { kTensor = 1, kSequence = 4, kMap = 5, kOpaque = 7, kSparse = 8, kOptional = 9 };
  TypeProto type;
  while (!message.empty() && type.foreign.empty()) {
    Field kind;
    for (const Field& field : Fields(std::exchange(message, {}))) {
      if (field.number != 6) kind = field;
    }
    if (kind.number == kTensor) {
      for (const Field& field : Fields(kind.text())) {
        if (field.number == 1) type.element = field.integer();
        if (field.number == 2) type.shape = parse_shape(field.text());
      }
    } else if (kind.number == kSequence || kind.number == kOptional) {
      bool& wrapped = kind.number == kSequence ? type.sequence : type.optional;
      if (wrapped || type.sequence) type.foreign = "a nested container";
      wrapped = true;
      message = held_type(kind.text());
    } else if (kind.number == kMap) {
      type.foreign = type.sequence ? "a sequence of maps" : "a map";
    } else if (kind.number == kSparse || kind.number == kOpaque) {
      type.foreign = kind.number == kSparse ? "a sparse tensor" : "an opaque value";
    }
  }
  return type;
}

class Parser {
 public:
  explicit Parser(const Source& source) : source_(source), quota_(source.text().size()) {}

  ModelProto model() {
    ModelProto model;
    model.source = source_;
    std::optional<std::string_view> main;
    std::vector<std::string_view> functions;
    // The outer fields come first, so that a cut-off file is named before any fault inside it.
    for (const Field& field : Fields(source_.text())) {
      if (field.number == 1 && field.wire == Wire::varint) model.ir_version = field.integer();
      if (field.number == 7) main = field.text();
      if (field.number == 8) parse_opset(record(field), model.opsets);
      if (field.number == 25) functions.push_back(record(field));
    }
    if (!main) fail(BP_INVALID, "it holds no graph, so it is cut off or is not an ONNX model");
    model.graph = graph(*main, 0);
    model.metadata = std::make_shared<Metadata>(metadata(model.graph));
    quota_.add_nodes(functions.size());
    for (const std::string_view message : functions) model.functions.push_back(function(message));
    return model;
  }

 private:
  std::string_view record(const Field& field, size_t items = kItemsPerRecord) {
    quota_.add_items(items);
    return field.text();
  }

  std::string_view item(const Field& field) {
    quota_.add_items(1);
    return field.text();
  }

  Metadata metadata(const GraphProto& main) {
    Metadata result;
    result.graph_name = main.name;
    result.graph_description = main.description;
    for (const Field& field : Fields(source_.text())) {
      switch (field.number) {
        case 2: result.producer = field.text(); break;
        case 3: result.producer_version = field.text(); break;
        case 4: result.domain = field.text(); break;
        case 5: result.version = field.integer(); break;
        case 6: result.description = field.text(); break;
        case 14: {
          auto& [key, value] = result.properties.emplace_back();
          for (const Field& part : Fields(record(field))) {
            if (part.number == 1) key = part.text();
            if (part.number == 2) value = part.text();
          }
          break;
        }
        default: break;
      }
    }
    return result;
  }

  ValueInfo value_info(const Field& entry, size_t items = kItemsPerRecord) {
    ValueInfo info;
    for (const Field& field : Fields(record(entry, items))) {
      if (field.number == 1) info.name = field.text();
      if (field.number == 2) info.type = parse_type(field.text());
    }
    if (info.type.shape) quota_.add_items(info.type.shape->size());
    return info;
  }

  template <class T>
  static std::vector<T>& list(Attribute& value) {
    if (!std::holds_alternative<std::vector<T>>(value)) value = std::vector<T>();
    return std::get<std::vector<T>>(value);
  }

  template <class T>
  void add_numbers(const Field& field, Attribute& value) {
    std::vector<T>& numbers = list<T>(value);
    const size_t before = numbers.size();
    field.append_to(numbers);
    quota_.add_values(numbers.size() - before);
  }

  void set_value(const Field& field, AttributeProto& attribute, size_t depth) {
    switch (field.number) {
      case 2: attribute.value = std::vector{field.real()}; break;
      case 3: attribute.value = std::vector{field.integer()}; break;
      case 4:
      case 9:
        quota_.add_value(field.text());
        list<std::string>(attribute.value).emplace_back(field.text());
        break;
      case 5:
      case 22: {
        const auto parse = field.number == 5 ? parse_tensor : parse_sparse_tensor;
        const TensorProto tensor = parse(record(field), source_);
        if (tensor.data) attribute.value = tensor.data;
        attribute.foreign_type = tensor.data ? 0 : tensor.type;
        break;
      }
      case 6:
        attribute.graph = std::make_shared<GraphProto>(graph(record(field), depth + 1));
        break;
      case 7: add_numbers<float>(field, attribute.value); break;
      case 8: add_numbers<int64_t>(field, attribute.value); break;
      case 14: {
        const TypeProto type = parse_type(field.text());
        attribute.value = std::vector<int64_t>{type.element, type.sequence, type.optional};
        break;
      }
      default: attribute.unsupported = true;
    }
  }

  AttributeProto attribute(const Field& entry, size_t depth) {
    // The field that holds the value, for each AttributeType.
    static constexpr std::array<uint8_t, 15> kFieldOfType{0, 2,  3,  4,  5,  6,  7, 8,
                                                          9, 10, 11, 22, 23, 14, 15};
    AttributeProto attribute;
    uint64_t holder = 0;
    for (const Field& field : Fields(record(entry))) {
      if (field.number == 1) attribute.name = field.text();
      if (field.number == 21) attribute.reference = field.text();
      if (field.number == 20) {
        const auto type = static_cast<uint64_t>(field.integer());
        attribute.unsupported = type >= kFieldOfType.size();
        if (!attribute.unsupported) holder = kFieldOfType[type];
      } else if (holder == 0 && std::ranges::count(kFieldOfType, field.number) > 0) {
        holder = field.number;  // The earliest files give no type.
      }
    }
    if (attribute.name.empty()) fail(BP_INVALID, "an attribute has no name");
    // Writers that follow proto3 leave out a zero or an empty string.
    if (holder == 2) attribute.value = std::vector{0.0F};
    if (holder == 3) attribute.value = std::vector<int64_t>{0};
    if (holder == 7) attribute.value = std::vector<float>();
    if (holder == 4 || holder == 9) attribute.value = std::vector<std::string>();
    for (const Field& field : Fields(entry.payload)) {
      if (field.number == holder) set_value(field, attribute, depth);
    }
    if (holder == 4) list<std::string>(attribute.value).resize(1);
    return attribute;
  }

  NodeProto node(std::string_view message, size_t depth) {
    quota_.add_nodes(1);
    NodeProto node;
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case 1: node.inputs.push_back(item(field)); break;
        case 2: node.outputs.push_back(item(field)); break;
        case 3: node.name = field.text(); break;
        case 4: node.op = field.text(); break;
        case 5: node.attributes.push_back(attribute(field, depth)); break;
        case 7: node.domain = domain_name(field.text()); break;
        case 8: node.overload = field.text(); break;
        default: break;
      }
    }
    if (node.op.empty()) fail(BP_INVALID, "node ", quote(node.name), " names no op");
    return node;
  }

  GraphProto graph(std::string_view message, size_t depth) {
    check_nesting(depth);
    GraphProto graph;
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case 1: graph.nodes.push_back(node(field.text(), depth)); break;
        case 2: graph.name = field.text(); break;
        case 10: graph.description = field.text(); break;
        case 5:
          graph.initializers.push_back(parse_tensor(record(field, kItemsPerValue), source_));
          break;
        case 15:
          graph.initializers.push_back(parse_sparse_tensor(record(field, kItemsPerValue), source_));
          break;
        case 11: graph.inputs.push_back(value_info(field, kItemsPerValue)); break;
        case 12: graph.outputs.push_back(value_info(field)); break;
        case 13: graph.value_info.push_back(value_info(field)); break;
        default: break;
      }
    }
    order_nodes(graph);
    quota_.add_items(graph.outer_names.size());
    return graph;
  }

  FunctionProto function(std::string_view message) {
    FunctionProto function;
    GraphProto& graph = function.graph;
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case 1: function.name = field.text(); break;
        case 4: graph.inputs.push_back({record(field), {}}); break;
        case 5: graph.outputs.push_back({record(field), {}}); break;
        case 7: graph.nodes.push_back(node(field.text(), 1)); break;
        case 9: parse_opset(record(field), function.opsets); break;
        case 10: function.domain = domain_name(field.text()); break;
        case 11: function.defaults.push_back(attribute(field, 1)); break;
        case 12: graph.value_info.push_back(value_info(field)); break;
        case 13: function.overload = field.text(); break;
        default: break;
      }
    }
    order_nodes(graph);
    return function;
  }

  const Source& source_;
  Quota quota_;
};

}  // namespace

ModelProto parse_model_proto(const Source& source) { return Parser(source).model(); }

}  // namespace bp::onnx
