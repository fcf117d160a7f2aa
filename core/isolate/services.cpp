#include "isolate/services.hpp"

#include <cstring>

#include "abi/plugin_call.hpp"
#include "isolate/graph_form.hpp"

namespace bp::isolate {
namespace {

/// A smaller constant goes in the message.
constexpr size_t kWorthSharing = size_t{16} << 10U;

/// Each stage checks the indices that it is given.
CallServices& stage_of(const bp_call& call) { return *static_cast<CallServices*>(call.core); }

}  // namespace

const bp_value& serve_output(const bp_call& call, Reader& arguments) {
  const auto index = arguments.as<int32_t>();
  const std::optional<DType> dtype = dtype_from_number(arguments.as<int64_t>());
  const auto rank = arguments.as<int32_t>();
  const std::span shape = arguments.array<int64_t>();
  if (!dtype || rank < -1 || shape.size() > kMaxRank || std::ssize(shape) != std::max(rank, 0))
    throw Malformed();
  stage_of(call).output(index, *dtype, rank, shape.data());
  return *call.graph->values[index];
}

void Services::put_constant(int32_t index, Message& answer) {
  const void* bytes = stage_of(call_).constant(index);
  // The child remembers what it was given, and asking again could use up the host's memory.
  asked_.resize(call_.graph->num_values);
  if (asked_.at(index)) throw Malformed();
  const size_t size = extent(*call_.graph->values[index]);
  if (size >= kWorthSharing && !find_shared(bytes).file)
    bytes =
        std::memcpy(lent_.emplace_back(shared_block(size, SharedUse::constant)).get(), bytes, size);
  put_host_bytes(answer, bytes, size);
  asked_[index] = true;
}

void Services::serve(Kind service, Reader& arguments, Message& answer) {
  CallServices& stage = stage_of(call_);
  if (service == Kind::constant) {
    put_constant(arguments.as<int32_t>(), answer);
  } else if (service == Kind::packed) {
    stage.packed(arguments.as<int32_t>());
  } else if (service == Kind::reuse) {
    const auto output = arguments.as<int32_t>();
    const auto input = arguments.as<int32_t>();
    stage.reuse(output, input, arguments.as<int32_t>());
  } else if (service == Kind::output) {
    serve_output(call_, arguments);
  } else if (service == Kind::propose) {
    const std::span nodes = arguments.array<int32_t>();
    if (nodes.empty()) throw Malformed();
    const auto number = static_cast<uint32_t>(arguments.at_most(UINT32_MAX));
    const bp_kernel kernel = make_kernel_(number, arguments.word());
    stage.propose(nodes, &kernel);
  } else if (service == Kind::cache_get) {
    const auto scope = arguments.as<int32_t>();
    const std::optional<std::string_view> blob = stage.cache_get(scope, arguments.bytes());
    answer.put(blob.has_value()).put_text(blob.value_or(""));
  } else if (service == Kind::cache_put) {
    const auto scope = arguments.as<int32_t>();
    const std::string_view name = arguments.bytes();
    stage.cache_put(scope, name, arguments.bytes());
  } else {
    throw Malformed();
  }
}

}  // namespace bp::isolate
