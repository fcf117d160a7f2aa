#include "io/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "io/file.hpp"

namespace bp {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Code {
  std::string_view text;
  DType dtype;
};

constexpr std::array kCodes{
    Code{"f4", DType::f32}, Code{"f8", DType::f64}, Code{"f2", DType::f16},
    Code{"i1", DType::i8},  Code{"i2", DType::i16}, Code{"i4", DType::i32},
    Code{"i8", DType::i64}, Code{"u1", DType::u8},  Code{"u2", DType::u16},
    Code{"u4", DType::u32}, Code{"u8", DType::u64}, Code{"b1", DType::boolean},
};

struct Layout {
  DType dtype = DType::unknown;
  Shape shape;
  bool big_endian = false;
  bool fortran = false;
};

/// Reads the Python literal that a header holds.
class Literal {
 public:
  explicit Literal(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) damaged();
  }

  std::string_view string() {
    const std::string_view mark = take("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view text = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  Shape tuple() {
    Shape numbers;
    expect("(");
    while (!take(")")) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), numbers.emplace_back());
      if (error != std::errc()) damaged();
      element_count(numbers);
      rest_.remove_prefix(end - rest_.begin());
      take("L");  // Python 2 wrote long integers so.
      take(",");
    }
    return numbers;
  }

  [[noreturn]] void damaged() const {
    fail(BP_INVALID, "its .npy header is damaged at ", quote(rest_.substr(0, 20)));
  }

 private:
  std::string_view rest_;
};

void parse_descr(Literal& literal, Layout& layout) {
  if (literal.take("[")) fail(BP_UNSUPPORTED, "it holds records, not numbers");
  const std::string_view descr = literal.string();
  layout.big_endian = descr.starts_with('>');
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* found = std::ranges::find(kCodes, code, &Code::text);
  if (found == kCodes.end()) {
    fail(BP_UNSUPPORTED, "its NumPy dtype ", quote(descr), " is not a float, an integer or bool",
         code.starts_with('V') ? "; use a .pb file for bf16 and smaller types" : "");
  }
  layout.dtype = found->dtype;
}

Layout parse_layout(std::string_view header) {
  Literal literal(header);
  Layout layout;
  bool has_shape = false;
  literal.expect("{");
  while (!literal.take("}")) {
    const std::string_view key = literal.string();
    literal.expect(":");
    if (key == "descr") {
      parse_descr(literal, layout);
    } else if (key == "fortran_order") {
      layout.fortran = literal.take("True");
      if (!layout.fortran) literal.expect("False");
    } else if (key == "shape") {
      layout.shape = literal.tuple();
      has_shape = true;
    } else {
      literal.damaged();
    }
    literal.take(",");
  }
  if (layout.dtype == DType::unknown || !has_shape) {
    fail(BP_INVALID, "its .npy header lacks the dtype or the shape");
  }
  return layout;
}

/// A row-major copy in this machine's byte order.
Bytes rearrange(std::string_view data, const Layout& layout) {
  const size_t width = bits(layout.dtype) / 8;
  const std::shared_ptr<void> block = allocate_pages(data.size());
  auto* to = static_cast<char*>(block.get());
  const Shape& shape = layout.shape;
  Shape index(shape.size());
  Shape strides(shape.size(), static_cast<int64_t>(width));
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  int64_t column_major = 0;
  for (size_t at = 0; at < data.size(); at += width) {
    std::memcpy(to + at, data.data() + (layout.fortran ? column_major : at), width);
    if (layout.big_endian) std::reverse(to + at, to + at + width);
    for (size_t axis = shape.size(); layout.fortran && axis-- > 0;) {
      column_major += strides[axis];
      if (++index[axis] < shape[axis]) break;
      column_major -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return {to, data.size(), block};
}

std::string_view take_bytes(std::string_view& rest, size_t count, std::string_view what) {
  if (count > rest.size()) {
    fail(BP_INVALID, "it is cut off: its ", what, " needs ", counted(count, "byte"), ", and ",
         rest.size(), " are left");
  }
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

}  // namespace

bool is_npy(std::string_view file) { return file.starts_with(kMagic); }

ConstantPtr parse_npy(const Bytes& file) {
  std::string_view rest = view(file);
  const int version = static_cast<uint8_t>(take_bytes(rest, 8, "header")[kMagic.size()]);
  if (version < 1 || version > 3) fail(BP_UNSUPPORTED, "its .npy version ", version, " is unknown");
  const DType length_type = version == 1 ? DType::u16 : DType::u32;
  const std::string_view length = take_bytes(rest, bits(length_type) / 8, "header");
  const Layout layout =
      parse_layout(take_bytes(rest, load_int(length_type, length.data(), 0), "header"));
  const std::string_view data = take_bytes(rest, byte_count(layout.dtype, layout.shape), "data");
  const bool aligned = reinterpret_cast<uintptr_t>(data.data()) % sizeof(double) == 0;
  Bytes bytes = aligned && !layout.big_endian && !layout.fortran
                    ? Bytes{data.data(), data.size(), file.owner}
                    : rearrange(data, layout);
  return stored_constant(layout.dtype, layout.shape, [bytes = std::move(bytes)] { return bytes; });
}

std::string npy_header(DType dtype, std::span<const int64_t> shape) {
  const auto* code = std::ranges::find(kCodes, dtype, &Code::dtype);
  if (code == kCodes.end()) {
    fail(BP_UNSUPPORTED, "a .npy file cannot hold ", dtype,
         "; end the name in .pb to write an ONNX TensorProto");
  }
  std::string text = concat("{'descr': '", bits(dtype) == 8 ? "|" : "<", code->text,
                            "', 'fortran_order': False, 'shape': (");
  for (const int64_t extent : shape) text += concat(extent, ", ");
  text += "), }";
  // The format asks for the data to start at a multiple of 64, after a newline.
  std::string header = concat(kMagic, std::string_view("\x01\0\0\0", 4), text);
  header.append(63 - (header.size() % 64), ' ').push_back('\n');
  store_int(DType::u16, &header[8], 0, std::ssize(header) - 10);
  return header;
}

}  // namespace bp
