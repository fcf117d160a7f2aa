#include "abi/host.hpp"

#include "abi/plugin_call.hpp"

namespace bp {
namespace {

Host& self(const bp_host* host) { return *static_cast<Host*>(host->core); }

bp_status keep_message(const bp_host* /*host*/, bp_status status, const char* message) {
  set_plugin_message(message);
  return status;
}

/// Runs a service of the call's stage. No exception may enter the plugin.
template <class Service>
bp_status serve(const bp_call* call, const Service& service) noexcept {
  try {
    if (call == nullptr || call->core == nullptr) {
      fail(BP_INVALID, "this service needs the bp_call that the core passed");
    }
    service(*static_cast<CallServices*>(call->core));
    return BP_OK;
  } catch (const Error& error) {
    return keep_message(nullptr, error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return keep_message(nullptr, BP_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return keep_message(nullptr, BP_FAILED, error.what());
  }
}

void log_message(const bp_host* host, bp_log_level level, const char* message) {
  if (message != nullptr) self(host).log.write(level, message);
}

const char* option(const bp_host* host, const char* key) {
  if (key == nullptr) return nullptr;
  const Options& options = self(host).options;
  const auto found = options.find(std::string_view(key));
  return found == options.end() ? nullptr : found->second.c_str();
}

size_t workers(const bp_host* host) { return self(host).pool.workers(); }

void parallel_for(const bp_host* host, size_t count, ThreadPool::Body body, void* user) {
  self(host).pool.parallel_for(count, body, user);
}

bp_status constant(const bp_call* call, int32_t value, const void** bytes) {
  return serve(call, [&](CallServices& stage) {
    if (bytes == nullptr) fail(BP_INVALID, "bp_host.constant was given NULL for `bytes`");
    *bytes = stage.constant(value);
  });
}

// These two only permit savings, so a failure leaves the results right.
void packed(const bp_call* call, int32_t value) {
  serve(call, [&](CallServices& stage) { stage.packed(value); });
}

void reuse(const bp_call* call, int32_t output, int32_t input, int32_t how) {
  serve(call, [&](CallServices& stage) { stage.reuse(output, input, how); });
}

bp_status output(const bp_call* call, int32_t value, bp_dtype number, int32_t rank,
                 const int64_t* shape) {
  return serve(call, [&](CallServices& stage) {
    const std::optional<DType> dtype = dtype_from_number(number);
    if (!dtype) fail(BP_INVALID, "bp_host.output was given ", number, ", which is not a dtype");
    if (rank < -1 || rank > int32_t{kMaxRank} || (rank > 0 && shape == nullptr)) {
      fail(BP_INVALID, "bp_host.output needs a shape, and a rank of at most ", kMaxRank);
    }
    stage.output(value, *dtype, rank, shape);
  });
}

bp_status propose(const bp_call* call, const int32_t* nodes, size_t count,
                  const bp_kernel* kernel) {
  return serve(call, [&](CallServices& stage) {
    if (nodes == nullptr || count == 0) fail(BP_INVALID, "bp_host.propose was given no nodes");
    if (kernel == nullptr || kernel->size < offsetof(bp_kernel, check) || kernel->run == nullptr) {
      fail(BP_INVALID, "bp_host.propose needs a kernel with its `size` and `run` set");
    }
    stage.propose({nodes, count}, kernel);
  });
}

bp_status cache_get(const bp_call* call, int32_t scope, const char* name, const void** bytes,
                    size_t* size) {
  return serve(call, [&](CallServices& stage) {
    if (name == nullptr || bytes == nullptr || size == nullptr)
      fail(BP_INVALID, "bp_host.cache_get was given NULL");
    const std::optional<std::string_view> blob = stage.cache_get(scope, name);
    if (!blob) fail(BP_UNAVAILABLE, quote(name), " is not in the cache");
    *bytes = blob->data();
    *size = blob->size();
  });
}

bp_status cache_put(const bp_call* call, int32_t scope, const char* name, const void* bytes,
                    size_t size) {
  return serve(call, [&](CallServices& stage) {
    if (name == nullptr || (bytes == nullptr && size > 0))
      fail(BP_INVALID, "bp_host.cache_put was given NULL");
    stage.cache_put(scope, name, {static_cast<const char*>(bytes), size});
  });
}

}  // namespace

bp_host Host::table() {
  return {.size = sizeof(bp_host),
          .abi_major = BP_ABI_MAJOR,
          .abi_minor = BP_ABI_MINOR,
          .fail = keep_message,
          .log = log_message,
          .option = option,
          .workers = workers,
          .parallel_for = parallel_for,
          .constant = constant,
          .packed = packed,
          .reuse = reuse,
          .output = output,
          .propose = propose,
          .core = this,
          .cache_get = cache_get,
          .cache_put = cache_put};
}

}  // namespace bp
