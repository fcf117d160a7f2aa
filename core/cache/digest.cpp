#include "cache/digest.hpp"

#include <bit>
#include <boost/hash2/blake2.hpp>
#include <cstring>

namespace bp {

static_assert(std::endian::native == std::endian::little, "numbers are hashed as they lie");

struct Hasher::State : boost::hash2::blake2b_512 {};

Hasher::Hasher() : state_(std::make_unique<State>()) {}

Hasher::~Hasher() = default;

Hasher& Hasher::add(int64_t number) {
  state_->update(&number, sizeof number);
  return *this;
}

Hasher& Hasher::add(std::string_view bytes) {
  add(std::ssize(bytes));
  if (!bytes.empty()) state_->update(bytes.data(), bytes.size());
  return *this;
}

Digest Hasher::finish() {
  Digest digest{};
  std::memcpy(digest.data(), state_->result().data(), digest.size());
  return digest;
}

}  // namespace bp
