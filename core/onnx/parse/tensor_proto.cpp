#include "onnx/parse/tensor_proto.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/options.hpp"
#include "onnx/parse/limits.hpp"
#include "onnx/parse/wire.hpp"

namespace bp::onnx {
namespace {

enum TensorField : uint64_t {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloatData = 4,
  kInt32Data = 5,
  kStringData = 6,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

/// A TensorProto's fields, less its lists of elements.
struct Header {
  std::string_view name;
  int64_t type = 0;
  Shape shape;
  std::string_view raw;
  bool segmented = false;
  bool external = false;
  std::string_view location, offset, length;
};

/// The repeated field that holds a dtype's elements when raw_data does not.
struct List {
  uint64_t field;
  Wire wire;
};

List list_for(DType dtype) {
  switch (dtype) {
    case DType::f32: return {kFloatData, Wire::fixed32};
    case DType::f64: return {kDoubleData, Wire::fixed64};
    case DType::i64: return {kInt64Data, Wire::varint};
    case DType::u32:
    case DType::u64: return {kUint64Data, Wire::varint};
    default: return {kInt32Data, Wire::varint};
  }
}

size_t alignment_of(DType dtype) { return std::max<size_t>(bits(dtype) / 8, 1); }

void parse_external_entry(std::string_view message, Header& header) {
  std::string_view key, value;
  for (const Field& field : Fields(message)) {
    if (field.number == 1) key = field.text();
    if (field.number == 2) value = field.text();
  }
  if (key == "location") header.location = value;
  if (key == "offset") header.offset = value;
  if (key == "length") header.length = value;
}

void append_extents(const Field& field, Shape& shape) {
  if (shape.size() + count_varints(field.elements(Wire::varint)) > kMaxItems) {
    fail(BP_UNSUPPORTED, "a shape is over the limit of ", kMaxItems, " items");
  }
  field.append_to(shape);
}

Header parse_header(std::string_view message) {
  Header header;
  for (const Field& field : Fields(message)) {
    switch (field.number) {
      case kDims: append_extents(field, header.shape); break;
      case kDataType: header.type = field.integer(); break;
      case kSegment: header.segmented = true; break;
      case kName: header.name = field.text(); break;
      case kRawData: header.raw = field.text(); break;
      case kExternalData: parse_external_entry(field.text(), header); break;
      case kDataLocation: header.external = field.integer() == 1; break;
      default: break;
    }
  }
  return header;
}

uint64_t external_count(std::string_view text, std::string_view what) {
  const std::optional<size_t> count = text.empty() ? 0 : parse_count(text);
  if (!count) fail(BP_INVALID, "its external data has the ", what, " ", quote(text));
  return *count;
}

void check_size(const Header& header, DType dtype, size_t needed, size_t given,
                std::string_view unit) {
  if (given == needed) return;
  fail(BP_INVALID, dtype, header.shape, " needs ", counted(needed, unit), ", and it has ", given);
}

/// Entries of a list hold a byte's worth of 2-bit or 4-bit elements, but one 6-bit element.
size_t entry_bits(DType dtype) { return bits(dtype) < 6 ? 8 : bits(dtype); }

size_t entry_count(DType dtype, std::span<const int64_t> shape) {
  return bits(dtype) < 6 ? byte_count(dtype, shape) : element_count(shape);
}

/// Writes the low `width` bits of `value` as element `index` of a zeroed array.
void put_bits(uint8_t* array, size_t index, size_t width, uint64_t value) {
  if (width >= 8) {
    std::memcpy(array + (index * width / 8), &value, width / 8);
    return;
  }
  const size_t first = index * width;
  const uint64_t shifted = (value % (1U << width)) << (first % 8);
  array[first / 8] |= static_cast<uint8_t>(shifted);
  if (shifted > UINT8_MAX) array[(first / 8) + 1] |= static_cast<uint8_t>(shifted >> 8U);
}

Bytes decode_list(std::string_view message, DType dtype, size_t entries) {
  const List list = list_for(dtype);
  const size_t width = entry_bits(dtype);
  const size_t size = ((entries * width) + 7) / 8;
  const std::shared_ptr<void> block = allocate_pages(size);
  auto* array = static_cast<uint8_t*>(block.get());
  std::memset(array, 0, size);
  size_t index = 0;
  for (const Field& field : Fields(message)) {
    if (field.number != list.field) continue;
    for (std::string_view bytes = field.elements(list.wire); !bytes.empty() && index < entries;) {
      uint64_t value = 0;
      if (list.wire == Wire::varint) {
        value = take_varint(bytes);
      } else {
        std::memcpy(&value, bytes.data(), width / 8);
        bytes.remove_prefix(width / 8);
      }
      put_bits(array, index++, width, dtype == DType::boolean ? uint64_t{value != 0} : value);
    }
  }
  return {array, size, block};
}

Loader list_loader(std::string_view message, const Header& header, DType dtype,
                   const Source& source) {
  const List list = list_for(dtype);
  size_t entries = 0;
  std::string_view last;
  for (const Field& field : Fields(message)) {
    if (field.number != list.field) continue;
    last = field.elements(list.wire);
    entries += list.wire == Wire::varint ? count_varints(last) : last.size() / alignment_of(dtype);
  }
  check_size(header, dtype, entry_count(dtype, header.shape), entries, "value");
  // One packed run of floats is laid out just as raw_data is.
  if (list.wire != Wire::varint && last.size() == byte_count(dtype, header.shape)) {
    return source.part(last, alignment_of(dtype));
  }
  return [load = source.part(message, 1), dtype, entries] {
    return decode_list(view(load()), dtype, entries);
  };
}

Loader loader(std::string_view message, const Header& header, DType dtype, const Source& source) {
  if (header.segmented) fail(BP_UNSUPPORTED, "it is stored in segments");
  const size_t size = byte_count(dtype, header.shape);
  if (header.external) {
    // Some writers give a length of zero for "all of it".
    const uint64_t length = external_count(header.length, "length");
    if (length != 0) check_size(header, dtype, size, length, "byte");
    return source.external(header.location, external_count(header.offset, "offset"), size);
  }
  if (header.raw.empty()) return list_loader(message, header, dtype, source);
  check_size(header, dtype, size, header.raw.size(), "byte");
  return source.part(header.raw, alignment_of(dtype));
}

/// Each index is either one position in the flattened tensor, or a coordinate for each dimension.
std::vector<size_t> flat_positions(const Constant& indices, const Shape& shape) {
  const Shape extents =
      indices.shape.size() == 1 ? Shape{static_cast<int64_t>(element_count(shape))} : shape;
  const Bytes numbers = indices.load();
  std::vector<size_t> positions(indices.shape[0]);
  size_t next = 0;
  for (size_t& position : positions) {
    for (const int64_t extent : extents) {
      const int64_t index = load_int(indices.dtype, numbers.data, next++);
      if (index < 0 || index >= extent) {
        fail(BP_INVALID, "a sparse tensor of shape ", shape, " has the index ", index);
      }
      position = (position * extent) + index;
    }
  }
  return positions;
}

/// Checks all that it can before it allocates, because a tiny file may describe a huge tensor.
Bytes densify(const Constant& values, const Constant& indices, const Shape& shape) {
  const Bytes elements = values.load();
  const std::vector<size_t> positions = flat_positions(indices, shape);
  const size_t width = bits(values.dtype) / 8;
  const size_t size = byte_count(values.dtype, shape);
  const std::shared_ptr<void> block = allocate_pages(size);
  auto* dense = static_cast<char*>(block.get());
  std::memset(dense, 0, size);
  for (size_t i = 0; i < positions.size(); ++i) {
    std::memcpy(dense + (positions[i] * width), view(elements).data() + (i * width), width);
  }
  return {dense, size, block};
}

}  // namespace

TensorProto parse_tensor(std::string_view message, const Source& source) {
  const Header header = parse_header(message);
  TensorProto tensor{header.name, header.type, nullptr};
  if (header.type == kStringType) tensor.strings = message;
  try {
    if (header.type == 0) fail(BP_INVALID, "it has no element type");
    if (const auto dtype = dtype_from_number(header.type)) {
      tensor.data = stored_constant(*dtype, header.shape, loader(message, header, *dtype, source));
    }
  } catch (const Error& error) {
    if (header.name.empty()) throw;
    fail(error.status(), "tensor ", quote(header.name), ": ", error.what());
  }
  return tensor;
}

TensorProto parse_sparse_tensor(std::string_view message, const Source& source) {
  TensorProto tensor;
  ConstantPtr indices;
  Shape shape;
  for (const Field& field : Fields(message)) {
    if (field.number == 1) tensor = parse_tensor(field.text(), source);
    if (field.number == 2) indices = parse_tensor(field.text(), source).data;
    if (field.number == 3) append_extents(field, shape);
  }
  const ConstantPtr values = tensor.data;
  if (!values && tensor.type != 0) return {tensor.name, tensor.type, nullptr};
  const bool fits = values && indices && values->shape.size() == 1 && bits(values->dtype) >= 8 &&
                    contains(kSigned, indices->dtype) &&
                    (indices->shape == values->shape ||
                     indices->shape == Shape{values->shape[0], std::ssize(shape)});
  if (!fits) {
    fail(BP_INVALID, "the values and indices of sparse tensor ", quote(tensor.name), " disagree");
  }
  element_count(shape);
  tensor.data = stored_constant(
      values->dtype, shape, [values, indices, shape] { return densify(*values, *indices, shape); });
  return tensor;
}

Shape each_string(const TensorProto& tensor, const std::function<void(std::string_view)>& visit) {
  for (const Field& field : Fields(tensor.strings)) {
    if (field.number == kStringData) visit(field.text());
  }
  return parse_header(tensor.strings).shape;
}

std::string tensor_proto_header(DType dtype, std::span<const int64_t> shape) {
  std::string header;
  for (const int64_t extent : shape) put_field(header, kDims, Wire::varint, extent);
  put_field(header, kDataType, Wire::varint, static_cast<uint64_t>(dtype));
  put_field(header, kRawData, Wire::bytes, byte_count(dtype, shape));
  return header;
}

std::string foreign_type_name(int64_t type) {
  switch (type) {
    case kStringType: return "string";
    case 14: return "complex64";
    case 15: return "complex128";
    default: return concat("type ", type);
  }
}

}  // namespace bp::onnx
