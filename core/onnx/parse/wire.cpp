#include "onnx/parse/wire.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.hpp"

namespace bp::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read in place");

constexpr unsigned kMore = 0x80;
constexpr unsigned kWireBits = 3;

void expect(const Field& field, Wire wire) {
  if (field.wire != wire) fail(BP_INVALID, "field ", field.number, " has the wrong protobuf type");
}

void put_varint(std::string& message, uint64_t value) {
  for (; value >= kMore; value >>= 7U) message += static_cast<char>(value | kMore);
  message += static_cast<char>(value);
}

}  // namespace

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    if (bytes.empty()) fail(BP_INVALID, "it is cut off in the middle of a number");
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & (kMore - 1)} << shift;
    if (byte < kMore) return value;
  }
  fail(BP_INVALID, "a number is longer than protobuf allows");
}

size_t count_varints(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return static_cast<uint8_t>(byte) < kMore; });
}

void put_field(std::string& message, uint64_t number, Wire wire, uint64_t value) {
  put_varint(message, (number << kWireBits) | static_cast<uint64_t>(wire));
  put_varint(message, value);
}

Fields& Fields::operator++() {
  field_.number = 0;
  if (rest_.empty()) return *this;
  const uint64_t tag = take_varint(rest_);
  field_.number = tag >> kWireBits;
  field_.wire = static_cast<Wire>(tag % (1U << kWireBits));
  uint64_t length = 0;
  switch (field_.wire) {
    case Wire::varint: {
      std::string_view after = rest_;
      take_varint(after);
      length = rest_.size() - after.size();
      break;
    }
    case Wire::fixed64: length = 8; break;
    case Wire::fixed32: length = 4; break;
    case Wire::bytes: length = take_varint(rest_); break;
    default: field_.number = 0;
  }
  if (field_.number == 0) fail(BP_INVALID, "it is damaged, or is not in ONNX's binary format");
  if (length > rest_.size()) {
    fail(BP_INVALID, "it is cut off or damaged: a field needs ", length, " bytes, and ",
         rest_.size(), " are left");
  }
  field_.payload = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return *this;
}

int64_t Field::integer() const {
  expect(*this, Wire::varint);
  std::string_view bytes = payload;
  return static_cast<int64_t>(take_varint(bytes));
}

float Field::real() const {
  expect(*this, Wire::fixed32);
  float value = 0;
  std::memcpy(&value, payload.data(), sizeof value);
  return value;
}

std::string_view Field::text() const {
  expect(*this, Wire::bytes);
  return payload;
}

std::string_view Field::elements(Wire element) const {
  if (wire != Wire::bytes) expect(*this, element);
  if (payload.empty()) return payload;
  const bool whole = element == Wire::varint
                         ? static_cast<uint8_t>(payload.back()) < kMore
                         : payload.size() % (element == Wire::fixed32 ? 4 : 8) == 0;
  if (!whole) fail(BP_INVALID, "a list ends in the middle of a number");
  return payload;
}

void Field::append_to(std::vector<int64_t>& list) const {
  std::string_view bytes = elements(Wire::varint);
  while (!bytes.empty()) list.push_back(static_cast<int64_t>(take_varint(bytes)));
}

void Field::append_to(std::vector<float>& list) const {
  const std::string_view bytes = elements(Wire::fixed32);
  if (bytes.empty()) return;
  const size_t before = list.size();
  list.resize(before + (bytes.size() / sizeof(float)));
  std::memcpy(&list[before], bytes.data(), bytes.size());
}

}  // namespace bp::onnx
