// What the core offers to plugins.
#pragma once

#include <backplane/plugin.h>

#include "base/log.hpp"
#include "base/thread_pool.hpp"

namespace bp {

/// The part of a runtime that its plugins use, and keep alive.
struct Host {
  Host(Options settings, LogCallback callback, void* user, size_t threads)
      : options(std::move(settings)), log(options, callback, user), pool(threads) {}

  /// The C table over this object.
  bp_host table();

  const Options options;
  Log log;
  ThreadPool pool;
  /// Shared memory from the runtime's pool, for the proxies of isolated plugins.
  std::function<std::shared_ptr<void>(size_t bytes)> pooled_shared;
};

}  // namespace bp
