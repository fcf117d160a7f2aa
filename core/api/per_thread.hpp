// An object for each thread that calls the API.
#pragma once

#include <pthread.h>

#include <new>
#include <optional>

namespace bp {

/// This thread's T, or null if there is no memory for it. A `thread_local` with a destructor would
/// make the C library abort then.
template <class T>
T* per_thread() noexcept {
  static const std::optional<pthread_key_t> kKey = []() -> std::optional<pthread_key_t> {
    pthread_key_t key{};
    const auto destroy = [](void* object) { delete static_cast<T*>(object); };
    return pthread_key_create(&key, destroy) == 0 ? std::optional(key) : std::nullopt;
  }();
  if (!kKey) return nullptr;
  if (void* known = pthread_getspecific(*kKey)) return static_cast<T*>(known);
  T* made = new (std::nothrow) T;
  if (made == nullptr || pthread_setspecific(*kKey, made) == 0) return made;
  delete made;
  return nullptr;
}

}  // namespace bp
