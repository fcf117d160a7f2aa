#include "isolate/message.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace bp::isolate {

Message& Message::put_bytes(const void* bytes, size_t size) {
  put(size);
  const size_t start = words_.size();
  words_.resize(start + (size / sizeof(uint64_t)) + 1);
  if (size > 0) std::memcpy(&words_[start], bytes, size);
  return *this;
}

Message& Message::put_place(const SharedPlace& place) {
  if (std::ranges::find(files_, place.file) == files_.end()) files_.push_back(place.file);
  return put(Where::shared, place.file->id, place.offset);
}

void Message::restart(size_t words) {
  words_.resize(words);
  files_.clear();
}

uint64_t Reader::word() {
  if (rest_.empty()) throw Malformed();
  const uint64_t first = rest_.front();
  rest_ = rest_.subspan(1);
  return first;
}

uint64_t Reader::at_most(uint64_t most) {
  const uint64_t number = word();
  if (number > most) throw Malformed();
  return number;
}

std::string_view Reader::bytes() {
  const uint64_t size = word();
  const char* first = reinterpret_cast<const char*>(rest_.data());
  if (size >= rest_.size_bytes() || first[size] != '\0') throw Malformed();
  rest_ = rest_.subspan((size / sizeof(uint64_t)) + 1);
  return {first, size};
}

void read_status(Reader& reply) {
  constexpr size_t kLongest = 2048;
  const auto status = static_cast<bp_status>(reply.at_most(BP_FAILED));
  const std::string_view message = reply.bytes();
  if (status != BP_OK) fail(status, escape_controls(message.substr(0, kLongest)));
}

}  // namespace bp::isolate
