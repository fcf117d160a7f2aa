#include "driver/context.hpp"

#include <utility>

#include "driver/driver.hpp"

namespace bp_cuda {
namespace {

void require_parent(const Driver& driver) {
  if (!driver.forked()) return;
  throw backplane::plugin::Error(
      BP_UNAVAILABLE, "CUDA cannot be used after a fork; start the child with exec or spawn");
}

}  // namespace

Context::Context(std::shared_ptr<const Driver> driver, int ordinal)
    : driver_(std::move(driver)), ordinal_(ordinal) {
  require_parent(*driver_);
  driver_->check(driver_->cuDeviceGet(&device_, ordinal), "find the device");
  driver_->check(driver_->cuDevicePrimaryCtxRetain(&context_, device_), "open the device");
  try {
    load_kernels();
  } catch (...) {
    release();
    throw;
  }
}

Context::~Context() { release(); }

// Looking a kernel up also loads it, which must not happen later while a stream is being captured.
void Context::load_kernels() {
#define BP_KERNEL_SYMBOL(name, Params) "bp_" #name,
  static constexpr const char* symbols[] = {BP_CUDA_KERNELS(BP_KERNEL_SYMBOL)};
#undef BP_KERNEL_SYMBOL
  const Scope scope(*this);
  driver_->check(driver_->cuModuleLoadData(&module_, kernel_image()), "load the kernels");
  for (size_t i = 0; i < functions_.size(); ++i) {
    driver_->check(driver_->cuModuleGetFunction(&functions_[i], module_, symbols[i]),
                   "load a kernel");
  }
}

void Context::release() noexcept {
  if (module_ != nullptr) clean_up([&] { driver_->cuModuleUnload(module_); });
  if (!driver_->forked()) driver_->cuDevicePrimaryCtxRelease(device_);
}

bool Context::try_push() const noexcept {
  return !driver_->forked() && driver_->cuCtxPushCurrent(context_) == CUDA_SUCCESS;
}

void Context::pop() const noexcept {
  CUcontext popped = nullptr;
  driver_->cuCtxPopCurrent(&popped);
}

void Context::push() const {
  require_parent(*driver_);
  driver_->check(driver_->cuCtxPushCurrent(context_), "select the device");
}

Context::Scope::Scope(const Context& context) : context_(context) { context.push(); }

Context::Scope::~Scope() { context_.pop(); }

}  // namespace bp_cuda
