// Protobuf's wire format, read without copying and with every length checked.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bp::onnx {

enum class Wire : uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

/// One field of a message. The accessors throw if it was written as something else.
struct Field {
  uint64_t number = 0;
  Wire wire = Wire::varint;
  std::string_view payload;  ///< The bytes of the value, without tag or length.

  int64_t integer() const;
  float real() const;
  /// A string or a nested message.
  std::string_view text() const;
  /// The bytes of one element of a repeated field whose elements are `element`, or of many packed.
  std::string_view elements(Wire element) const;
  void append_to(std::vector<int64_t>& list) const;
  void append_to(std::vector<float>& list) const;
};

/// The fields of a message, for a range-based `for`.
class Fields {
 public:
  struct End {};

  explicit Fields(std::string_view message) : rest_(message) { ++*this; }
  Fields begin() const { return *this; }
  End end() const { return {}; }
  bool operator==(End) const { return field_.number == 0; }
  const Field& operator*() const { return field_; }
  Fields& operator++();

 private:
  std::string_view rest_;
  Field field_;
};

/// Removes a varint from the front of `bytes`.
uint64_t take_varint(std::string_view& bytes);
/// How many varints end in `bytes`.
size_t count_varints(std::string_view bytes);
/// Appends a tag, and either a varint's value or the length of the bytes that will follow.
void put_field(std::string& message, uint64_t number, Wire wire, uint64_t value);

}  // namespace bp::onnx
