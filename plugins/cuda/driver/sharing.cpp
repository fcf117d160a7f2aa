#include "driver/sharing.hpp"

#include <map>

#include "driver/search.hpp"

namespace bp_cuda {

Sharing& Sharing::of(int device, bool active) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, Sharing*>;
  const std::lock_guard lock(mutex);
  Sharing*& sharing = devices[device];
  if (sharing == nullptr) sharing = new Sharing(active);
  return *sharing;
}

// cuBLASLt and cuDNN carry the runtime inside them, so the shared one is always the application's.
bool Sharing::is_shared() const { return shared_ || has_loaded("libcudart"); }

void Sharing::note_application() {
  if (shared_) return;
  const auto lock = exclude_captures();
  shared_ = true;
}

}  // namespace bp_cuda
