// One GPU's primary context, which is the one that the application and other libraries use too.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <string_view>

#include "driver/sharing.hpp"
#include "kernels/list.hpp"

struct CUctx_st;
struct CUfunc_st;
struct CUmod_st;

namespace bp_cuda {

class Driver;

class Context {
 public:
  /// Opens the device and loads the kernels.
  Context(std::shared_ptr<const Driver> driver, int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Makes the context current on this thread, and then restores whichever was.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Context& context_;
  };

  /// The two halves of a Scope, for one that spans calls.
  void push() const;
  void pop() const noexcept;

  /// Runs `body`, which frees something, in the context. Does nothing after a fork or once the
  /// driver has shut down at exit: there is nothing left to free then.
  template <class Body>
  void clean_up(const Body& body) const noexcept {
    if (!try_push()) return;
    body();
    pop();
  }

  const Driver& driver() const { return *driver_; }
  CUctx_st* native() const { return context_; }
  Sharing& sharing() const { return *sharing_; }
  int ordinal() const { return ordinal_; }
  int device() const { return device_; }
  /// 75 for compute capability 7.5.
  int capability() const { return capability_; }
  int multiprocessors() const { return multiprocessors_; }
  CUfunc_st* function(Kernel kernel) const { return functions_[static_cast<size_t>(kernel)]; }

 private:
  bool try_push() const noexcept;
  void load_kernels();
  void release() noexcept;

  std::shared_ptr<const Driver> driver_;
  int ordinal_;
  int device_ = 0;
  int capability_ = 0;
  int multiprocessors_ = 0;
  Sharing* sharing_ = nullptr;
  CUctx_st* context_ = nullptr;
  std::map<std::string_view, CUmod_st*> modules_;
  std::array<CUfunc_st*, static_cast<size_t>(Kernel::count)> functions_{};
};

}  // namespace bp_cuda
