// What the scenarios of the host program share.
#pragma once

#include <backplane/backplane.hpp>
#include <source_location>

/// Defines a scenario, which `test_host NAME` runs.
#define SCENARIO(name)                                              \
  static void name();                                               \
  static const bool name##_known = host::add_scenario(#name, name); \
  static void name()

namespace host {

bool add_scenario(const char* name, void (*run)());
/// Ends the process with the message unless the condition holds.
void expect(bool condition, const std::string& message,
            std::source_location place = std::source_location::current());

/// The devices to try: the host's that were built, and "sim", which is given one device.
std::vector<std::string> devices(const backplane::Runtime& runtime);
backplane::Runtime make_runtime(backplane::Options options = {});

/// y = Relu(x W + b) + x, where x is [batch, length, kWidth].
constexpr int64_t kWidth = 64;
const std::string& model_bytes();
backplane::Model model();
backplane::Tensor input(int64_t batch, int64_t length);
/// Whether `y` is what the model gives for `input`. The sums are exact in f32.
bool is_right(const backplane::Tensor& y);
bool runs_right(const backplane::Program& program, int64_t batch = 2, int64_t length = 3);

/// The replaced operator new.
namespace allocator {
/// Makes this thread's allocation of that number fail, counting from 1; 0 fails none.
void fail_at(size_t number);
/// Whether the failure is still to come. Cancels it.
bool disarm();
/// Over all threads.
int64_t live_blocks();
int64_t calls();
}  // namespace allocator

}  // namespace host
