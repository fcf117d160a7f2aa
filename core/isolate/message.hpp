// A message is a list of 64-bit words. An array is its size in bytes, and then the bytes and at
// least one zero, up to a whole word. So arrays are aligned, and can be used where they lie.
#pragma once

#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "base/shared_memory.hpp"
#include "isolate/protocol.hpp"

namespace bp::isolate {

using Words = std::vector<uint64_t>;

/// The other side has sent what the protocol does not allow.
struct Malformed : std::exception {};

inline uint64_t to_handle(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
template <class T = void>
T* from_handle(uint64_t handle) {
  return reinterpret_cast<T*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

class Message {
 public:
  explicit Message(Kind kind) : words_{static_cast<uint64_t>(kind)} {}

  /// Numbers and enumerators.
  template <class... Numbers>
  Message& put(Numbers... numbers) {
    (words_.push_back(static_cast<uint64_t>(numbers)), ...);
    return *this;
  }
  Message& put_bytes(const void* bytes, size_t size);
  Message& put_text(std::string_view text) { return put_bytes(text.data(), text.size()); }
  template <class T>
  Message& put_array(const T* items, size_t count) {
    return put_bytes(items, count * sizeof(T));
  }
  /// A buffer that the other side gets by mapping its file.
  Message& put_place(const SharedPlace& place);

  Words& words() { return words_; }
  const Words& words() const { return words_; }
  /// Those of its places.
  std::span<const std::shared_ptr<const SharedFile>> files() const { return files_; }
  /// Keeps so many words, and no file.
  void restart(size_t words);

 private:
  Words words_;
  std::vector<std::shared_ptr<const SharedFile>> files_;
};

/// Throws Malformed instead of reading past the end. What it returns points into the words.
class Reader {
 public:
  explicit Reader(std::span<const uint64_t> words) : rest_(words) {}

  uint64_t word();
  /// Any word will do: one that is out of range is cut short.
  template <class T>
  T as() {
    return static_cast<T>(word());
  }
  /// Throws for more than `most`.
  uint64_t at_most(uint64_t most);
  /// The length of a list whose items follow.
  size_t count() { return at_most(rest_.empty() ? 0 : rest_.size() - 1); }
  /// A zero follows them.
  std::string_view bytes();
  const char* text() { return bytes().data(); }
  template <class T>
  std::span<const T> array() {
    const std::string_view all = bytes();
    return {reinterpret_cast<const T*>(all.data()), all.size() / sizeof(T)};
  }
  std::span<const uint64_t> rest() const { return rest_; }

 private:
  std::span<const uint64_t> rest_;
};

/// Reads the status and the message of a reply, and throws the Error if it is a failure.
void read_status(Reader& reply);

}  // namespace bp::isolate
