// A strong hash, the same on every machine.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace bp {

/// The first half of a BLAKE2b hash.
using Digest = std::array<char, 32>;

inline std::string_view view(const Digest& digest) { return {digest.data(), digest.size()}; }

/// Each item goes in with its length, so that no two lists of items run together alike.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  Hasher& add(int64_t number);
  Hasher& add(std::string_view bytes);
  Hasher& add(const Digest& digest) { return add(view(digest)); }
  template <class T>
  Hasher& add(const T* items, size_t count) {
    return add(std::string_view(reinterpret_cast<const char*>(items), count * sizeof(T)));
  }
  Digest finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace bp
