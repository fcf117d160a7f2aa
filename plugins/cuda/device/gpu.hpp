// An open GPU: its memory, its queues, and the libraries that were loaded for it.
#pragma once

#include <backplane/plugin.hpp>
#include <memory>
#include <string>
#include <vector>

#include "vendor/blas.hpp"
#include "vendor/dnn.hpp"

namespace bp_cuda {

namespace bp = backplane::plugin;

/// Device memory that a kernel owns, for weights in a layout of its own.
using Weights = std::shared_ptr<void>;

/// The core serialises its calls, which is what lets all streams share one handle of each library.
class Gpu final : public bp::Device {
 public:
  /// `folders` is the option cuda.libraries.
  Gpu(std::shared_ptr<const Driver> driver, int ordinal, std::string folders);

  void* alloc(size_t bytes) override;
  void free(void* buffer) noexcept override;
  void copy(void* queue, const bp_address& to, const bp_address& from, size_t bytes) override;
  uint64_t available() override;
  void* alloc_pinned(size_t bytes) override;
  void free_pinned(void* pointer) noexcept override;
  void adopt(void* buffer, size_t bytes) override;

  void* create_queue(void* native) override;
  void destroy_queue(void* queue) noexcept override;
  void* record(void* queue) override;
  void wait(void* queue, void* event) override;
  void release_event(void* event) noexcept override;

  const Context& context() const { return context_; }
  /// The stream that other libraries hold back when they hand a tensor over. It runs no work.
  Stream& incoming();

  /// Copies host memory to a new buffer, and waits for it.
  Weights upload(const void* bytes, size_t size);

  /// A library's handle, made on first use. Refuses, with the reason, if the library is missing.
  Blas& blas() { return load(blas_, open_blas); }
  Blas* blas_if_present();
  Dnn& dnn() { return load(dnn_, open_dnn); }

 private:
  template <class Vendor>
  struct Lazy {
    std::shared_ptr<Vendor> loaded;
    std::string failure;
  };

  template <class Vendor, class Open>
  Vendor& load(Lazy<Vendor>& library, const Open& open) {
    if (!library.loaded && library.failure.empty()) {
      try {
        library.loaded = open(context_, folders_);
      } catch (const bp::Error& error) {
        if (error.status() != BP_UNAVAILABLE) throw;
        library.failure = std::string(error.what()) + ". Set cuda.libraries to its folder";
      }
    }
    if (!library.loaded) bp::refuse(library.failure);
    return *library.loaded;
  }

  void allow_peer(const Context& peer);

  Context context_;
  std::string folders_;
  std::unique_ptr<Stream> uploads_;
  std::unique_ptr<Stream> incoming_;
  std::vector<int> peers_;
  Lazy<Blas> blas_;
  Lazy<Dnn> dnn_;
};

inline Gpu& gpu_of(const bp::Call& call) { return call.device<Gpu>(); }
inline Stream& stream_of(const bp::Call& call) { return *static_cast<Stream*>(call.queue()); }

}  // namespace bp_cuda
