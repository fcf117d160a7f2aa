#include "abi/plugin_call.hpp"

#include <array>
#include <cstring>

namespace bp {
namespace {

// A fixed array, so that reporting a lack of memory needs none.
thread_local std::array<char, 2048> plugin_message;

[[noreturn]] void wrong_stage(const char* service) {
  fail(BP_INVALID, "bp_host.", service, " cannot be used at this stage");
}

}  // namespace

void set_plugin_message(const char* message) noexcept {
  if (message == nullptr || *message == '\0') return;
  const size_t length = strnlen(message, plugin_message.size() - 1);
  std::memcpy(plugin_message.data(), message, length);
  plugin_message[length] = '\0';
}

std::string take_plugin_message() {
  std::string message = plugin_message[0] == '\0' ? "no reason given" : plugin_message.data();
  plugin_message[0] = '\0';
  return message;
}

const void* CallServices::constant(int32_t /*value*/) { wrong_stage("constant"); }

void CallServices::packed(int32_t /*value*/) { wrong_stage("packed"); }

void CallServices::reuse(int32_t /*output*/, int32_t /*input*/, int32_t /*how*/) {
  wrong_stage("reuse");
}

void CallServices::output(int32_t /*value*/, DType /*dtype*/, int32_t /*rank*/,
                          const int64_t* /*shape*/) {
  wrong_stage("output");
}

void CallServices::propose(std::span<const int32_t> /*nodes*/, const bp_kernel* /*kernel*/) {
  wrong_stage("propose");
}

}  // namespace bp
