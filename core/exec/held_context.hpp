// A context that the application holds.
#pragma once

#include "exec/context.hpp"

namespace bp {

/// It keeps its program alive, and any thread's call to Runtime::trim reaches it between runs.
class HeldContext {
 public:
  explicit HeldContext(std::shared_ptr<Program> program);
  HeldContext(const HeldContext&) = delete;
  HeldContext& operator=(const HeldContext&) = delete;
  ~HeldContext();

  const Program& program() const { return *program_; }
  void run(const RunArguments& arguments);
  void use_stream(Device& device, void* native);
  void carry(size_t output, size_t input) { context_.carry(output, input); }
  const std::optional<Trace>& trace() const { return context_.trace(); }

 private:
  struct Gate;
  class Use;

  std::shared_ptr<Program> program_;
  Context context_;
  std::shared_ptr<Gate> gate_;
};

}  // namespace bp
