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
  capability_ = driver_->capability(device_);
  multiprocessors_ = driver_->attribute(device_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  unsigned flags = 0;
  int active = 0;
  driver_->check(driver_->cuDevicePrimaryCtxGetState(device_, &flags, &active), "open the device");
  sharing_ = &Sharing::of(device_, active != 0);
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
#define BP_KERNEL_SYMBOL(family, name, Params) {#family, "bp_" #name},
  static constexpr std::pair<const char*, const char*> kernels[] = {
      BP_CUDA_KERNELS(BP_KERNEL_SYMBOL)};
#undef BP_KERNEL_SYMBOL
  const Scope scope(*this);
  for (size_t i = 0; i < functions_.size(); ++i) {
    const auto [family, symbol] = kernels[i];
    if (!modules_.contains(family)) {
      CUmodule module = nullptr;
      driver_->check(driver_->cuModuleLoadData(&module, kernel_image(family)), "load the kernels");
      modules_[family] = module;
    }
    driver_->check(driver_->cuModuleGetFunction(&functions_[i], modules_[family], symbol),
                   "load a kernel");
  }
}

void Context::release() noexcept {
  clean_up([&] {
    for (const auto& [family, module] : modules_) driver_->cuModuleUnload(module);
  });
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
