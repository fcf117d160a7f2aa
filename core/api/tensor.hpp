// What the entry points that make tensors share.
#pragma once

#include "api/boundary.hpp"
#include "api/handles.hpp"

namespace bp {

/// Null for plain host memory, which NULL, "cpu" and "cpu:0" name whichever plugins are present.
DevicePtr find_place(const bp_runtime* runtime, const char* name);
/// Throws for a number that is no dtype.
DType to_dtype(bp_dtype number);
Shape to_shape(const int64_t* shape, size_t rank);

/// The application's hold on some memory. Its function is called only once `arm` has been, so that
/// a call that fails leaves the memory with the application.
class ForeignOwner {
 public:
  ForeignOwner() = default;
  ForeignOwner(const ForeignOwner&) = delete;
  ForeignOwner& operator=(const ForeignOwner&) = delete;
  ~ForeignOwner() {
    if (release_ != nullptr) release_(user_);
  }

  void arm(void (*release)(void*), void* user) noexcept {
    release_ = release;
    user_ = user;
  }

 private:
  void (*release_)(void*) = nullptr;
  void* user_ = nullptr;
};

/// Whether elements of this dtype may be read at the address.
bool is_aligned(const Address& address, DType dtype);

}  // namespace bp
