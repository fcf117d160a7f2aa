#include "compiler.hpp"

#include <chrono>
#include <thread>

namespace sim {

Compiler::Compiler(const bp::Call& call) {
  std::vector<bool> made(call.num_values());
  for (size_t n = 0; n < call.num_nodes(); ++n) {
    for (size_t i = 0; i < call.node(n).num_outputs(); ++i) {
      if (const bp::Value output = call.node(n).output(i)) made[output.index()] = true;
    }
  }
  for (int32_t i = 0; std::cmp_less(i, call.num_values()); ++i) {
    const char* bytes = made[i] ? nullptr : call.constant<char>(call.value(i));
    if (bytes == nullptr) continue;
    weights_ += std::to_string(std::hash<std::string_view>()({bytes, call.value(i).bytes()})) + " ";
  }
}

void Compiler::compile(const bp::Call& call, uint64_t milliseconds) const {
  std::string listing = weights_;
  for (size_t n = 0; n < call.num_nodes(); ++n) listing.append(call.node(n).op()).append(" ");
  for (int32_t i = 0; std::cmp_less(i, call.num_values()); ++i) {
    listing += name(call.value(i).dtype());
    for (const int64_t extent : call.value(i).shape()) listing += " " + std::to_string(extent);
  }
  const std::string blob = call.cached("graph", [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    call.host().log(BP_LOG_INFO, "sim compiled " + std::to_string(call.num_nodes()) + " nodes");
    return listing;
  });
  if (blob != listing)
    throw bp::Error(BP_FAILED, "sim was given what it made for other nodes, weights or shapes");
}

}  // namespace sim
