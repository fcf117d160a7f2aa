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
  /// Calls `body` with the context, which no trim touches meanwhile. Throws if it is in use.
  void use(const std::function<void(Context&)>& body);
  void run(const RunArguments& arguments) {
    use([&arguments](Context& context) { context.run(arguments); });
  }
  const std::optional<Trace>& trace() const { return context_.trace(); }

 private:
  struct Gate;
  class Use;

  std::shared_ptr<Program> program_;
  Context context_;
  std::shared_ptr<Gate> gate_;
};

}  // namespace bp
