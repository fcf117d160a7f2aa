// A bp_graph in a message. Its nodes go once for each kernel, and its values with every call.
#pragma once

#include <backplane/plugin.h>

#include <deque>
#include <functional>
#include <string>

#include "isolate/message.hpp"

namespace bp::isolate {

/// "'c1' (Conv), 'r1' (Relu)", without the foldable nodes, and cut short for a large group.
std::string name_nodes(std::span<const bp_node* const> nodes);
/// From the first element to the end of the last. 0 while the shape is unknown.
size_t extent(const bp_value& value);
inline char* first_byte(const bp_value& value) {
  return static_cast<char*>(value.buffer) + value.offset;
}

void put_nodes(Message& message, const bp_graph& graph);
/// All of a value but for its buffer, which must follow.
void put_type(Message& message, const bp_value& value);
/// Host memory that stays as it is until the reply: its place if it is shared, or else a copy.
void put_host_bytes(Message& message, const void* bytes, size_t size);

/// Gives the start of a shared file, by its id.
using FindFile = std::function<char*(uint64_t id)>;

// What these read points into the reader's words.
bp_address read_buffer(Reader& reader, const FindFile& find);
bp_value read_value(Reader& reader, const FindFile& find);

class Nodes {
 public:
  explicit Nodes(Reader& reader);
  Nodes(const Nodes&) = delete;
  Nodes& operator=(const Nodes&) = delete;

  std::span<const bp_node* const> list() const { return list_; }

 private:
  struct AttributeStore {
    bp_attribute raw{};
    std::vector<const char*> strings;
    bp_value tensor{};
  };
  struct NodeStore {
    bp_node raw{};
    std::vector<const bp_attribute*> attributes;
  };

  const bp_attribute* read_attribute(Reader& reader);

  std::deque<AttributeStore> attributes_;
  std::deque<NodeStore> nodes_;
  std::vector<const bp_node*> list_;
};

/// Reading again reuses its storage.
class Values {
 public:
  /// The result is valid until the next read.
  const bp_graph* read(Reader& reader, const Nodes& nodes, const FindFile& find);
  /// Throws for an index, from a plugin, that is out of range.
  bp_value& at(int32_t index);

 private:
  std::vector<bp_value> values_;
  std::vector<const bp_value*> list_;
  bp_graph graph_{};
};

}  // namespace bp::isolate
