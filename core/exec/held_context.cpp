#include "exec/held_context.hpp"

namespace bp {

/// What the runtime knows of the context. A trim may keep it after the context has gone.
struct HeldContext::Gate {
  CallMutex mutex;
  Context* context = nullptr;
  /// The lock alone would let in a callback of the same thread, and a forked child.
  bool in_use = false;
  std::function<void()> trim;
};

class HeldContext::Use {
 public:
  explicit Use(Gate& gate) : gate_(gate), lock_(gate.mutex) {
    if (std::exchange(gate.in_use, true))
      fail(BP_INVALID, "the context is in use, or was when this process forked");
  }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() { gate_.in_use = false; }

 private:
  Gate& gate_;
  std::scoped_lock<CallMutex> lock_;
};

HeldContext::HeldContext(std::shared_ptr<Program> program)
    : program_(std::move(program)), context_(*program_), gate_(std::make_shared<Gate>()) {
  gate_->context = &context_;
  gate_->trim = [gate = gate_.get()] {
    Streams::Held held;
    const std::unique_lock lock(gate->mutex, std::try_to_lock);
    if (!lock || gate->in_use || gate->context == nullptr) return;
    const Use use(*gate);
    held = gate->context->trim();
  };
  program_->runtime()->on_trim(std::shared_ptr<std::function<void()>>(gate_, &gate_->trim));
}

HeldContext::~HeldContext() {
  const std::scoped_lock lock(gate_->mutex);
  gate_->context = nullptr;
}

void HeldContext::use(const std::function<void(Context&)>& body) {
  const Use use(*gate_);
  body(context_);
}

}  // namespace bp
