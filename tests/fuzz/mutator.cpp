// Mutates one field of a protobuf message and mends the lengths around it. Plain mutation breaks
// them, so few of its inputs get past the parser.
#include <algorithm>
#include <cstring>
#include <random>

#include "base/error.hpp"
#include "graph/op_table.hpp"
#include "onnx/parse/wire.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

using namespace bp::onnx;
using Random = std::minstd_rand;

/// Empty if the bytes are not a message.
std::vector<Field> fields_of(std::string_view message) {
  std::vector<Field> fields;
  try {
    for (const Field& field : Fields(message)) fields.push_back(field);
  } catch (const bp::Error&) {
    fields.clear();
  }
  return fields;
}

void append(std::string& message, const Field& field) {
  const bool has_length = field.wire == Wire::bytes;
  put_field(message, field.number, field.wire, has_length ? field.payload.size() : 0);
  if (!has_length) message.pop_back();
  message += field.payload;
}

uint64_t awkward_number(Random& random) {
  constexpr int64_t kEdges[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, int64_t{1} << 40, 64};
  return random() % 3 == 0 ? kEdges[random() % std::size(kEdges)] : (random() % 16) - 3;
}

/// A string or a tensor's bytes. `siblings` are the fields beside it.
std::string mutate_leaf(std::string text, const std::vector<Field>& siblings, Random& random) {
  const auto ops = bp::op_table();
  if (bp::find_op(text) != nullptr) return ops[random() % ops.size()].name;
  if (random() % 4 == 0) return std::string(siblings[random() % siblings.size()].payload);
  if (!text.empty() && text.size() % 8 == 0 && random() % 2 == 0) {
    const uint64_t number = awkward_number(random);
    std::memcpy(&text[8 * (random() % (text.size() / 8))], &number, sizeof number);
    return text;
  }
  const size_t size = text.size();
  text.resize(size + 4);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

/// Favours the long fields, which hold more to change.
size_t choose(const std::vector<Field>& fields, Random& random) {
  const size_t a = random() % fields.size();
  const size_t b = random() % fields.size();
  return fields[a].payload.size() >= fields[b].payload.size() ? a : b;
}

std::string mutate(const std::vector<Field>& fields, Random& random, int depth) {
  constexpr int kDeepest = 40;
  size_t chosen = choose(fields, random);
  // Nearly all of a model is its graph.
  for (int tries = 0; depth == 0 && tries < 3 && fields[chosen].number != 7; ++tries) {
    chosen = choose(fields, random);
  }
  std::string message;
  for (size_t i = 0; i < fields.size(); ++i) {
    Field field = fields[i];
    const auto action = i == chosen ? random() % 16 : 0;
    std::string changed;
    if (action == 1) continue;
    if (action == 2) append(message, field);
    if (action > 2 && field.wire == Wire::varint) {
      put_field(message, field.number, field.wire, awkward_number(random));
      continue;
    }
    if (action > 2) {
      const auto inner =
          fields_of(field.wire == Wire::bytes && depth < kDeepest ? field.payload : "");
      changed = inner.empty() ? mutate_leaf(std::string(field.payload), fields, random)
                              : mutate(inner, random, depth + 1);
      if (field.wire != Wire::bytes) changed.resize(field.payload.size());
      field.payload = changed;
    }
    append(message, field);
  }
  return message;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  Random random(seed);
  const auto fields = fields_of({reinterpret_cast<const char*>(data), size});
  if (fields.empty() || random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string mutated = mutate(fields, random, 0);
  if (mutated.size() > max_size) return size;
  std::ranges::copy(mutated, data);
  return mutated.size();
}
