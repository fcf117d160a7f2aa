// oneDNN on the core's threads. The library is large, so it is loaded only when a kernel first
// calls it, and all calls go through its C API by name.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <backplane/kit/library.hpp>

#include "base/machine.hpp"

/// A function of oneDNN's C API: `ONEDNN(dnnl_post_ops_len)(ops)`. Call onednn::enter first.
#define ONEDNN(function)                                                                \
  ([] {                                                                                 \
    static auto* const address = onednn::library().find<decltype(function)>(#function); \
    return address;                                                                     \
  }())

namespace backplane::cpu::onednn {

/// Whether `cpu.library` gives it this product or convolution. Quantised ones stay with our own
/// kernels, whose sums cannot saturate.
bool takes(const Matcher& matcher, bp::Node node);

/// Refuses the kernel if the library cannot be loaded.
const bp::Library& library();
/// Throws for a failure; "unimplemented" becomes a refusal. `what` completes "oneDNN cannot ...".
void check(dnnl_status_t status, const char* what);
/// Throws unless there is ample memory to load oneDNN and make a kernel. If it runs out in doing
/// either, it ends the process.
void require_room();
/// Readies this thread for describing and making primitives, and returns the engine.
dnnl_engine_t enter(const Machine& machine);

using Layout = std::shared_ptr<dnnl_memory_desc>;
using Attributes = std::shared_ptr<dnnl_primitive_attr>;

dnnl_data_type_t data_type(DType dtype);
/// `dims` are in oneDNN's logical order (N, C, spatial...), whatever the tag or the strides.
Layout layout(const std::vector<int64_t>& dims, DType dtype, dnnl_format_tag_t tag);
Layout layout(const std::vector<int64_t>& dims, DType dtype, const std::vector<int64_t>& strides);
size_t bytes(const Layout& layout);
/// Equal for equal layouts: a part of the key for WeightCache::share.
std::string key(const Layout& layout);

/// Asks for strict arithmetic and for the scratchpad from the caller.
Attributes attributes();

/// One operand of Primitive::run.
struct Argument {
  int id;  ///< DNNL_ARG_*
  const Layout& layout;
  const void* data;
};

/// Immutable, so threads may share it.
class Primitive {
 public:
  Primitive() = default;
  /// Takes over what a `dnnl_*_primitive_desc_create` made.
  explicit Primitive(dnnl_primitive_desc_t description);

  /// The layout that oneDNN chose for a DNNL_ARG_*.
  Layout layout(int argument) const;
  /// For Call::reserve_scratch.
  size_t scratch_bytes() const { return scratch_bytes_; }
  void run(const Machine& machine, std::initializer_list<Argument> arguments, void* scratch) const;

 private:
  std::shared_ptr<dnnl_primitive_desc> description_;
  std::shared_ptr<dnnl_primitive> primitive_;
  Layout scratch_;
  size_t scratch_bytes_ = 0;
};

/// Copies from DNNL_ARG_FROM to DNNL_ARG_TO, in another layout or dtype.
Primitive reorder(const Machine& machine, const Layout& from, const Layout& to);

}  // namespace backplane::cpu::onednn
