#include "base/onednn.hpp"

#include <oneapi/dnnl/dnnl_threadpool.h>
#include <sys/mman.h>

#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

namespace backplane::cpu::onednn {
namespace {

/// A name with a folder lies beside the plugin; the system finds any other.
bp::Library open_library() {
  std::string path = BACKPLANE_ONEDNN_FILE;
  Dl_info self{};
  if (path.find('/') != std::string::npos && dladdr(BACKPLANE_ONEDNN_FILE, &self) != 0) {
    path.insert(0, self.dli_fname, std::string_view(self.dli_fname).rfind('/') + 1);
  }
  return bp::Library(BACKPLANE_ONEDNN_FILE, {path}, BP_UNSUPPORTED, RTLD_LAZY);
}

/// oneDNN has one limit for the whole process, which is fixed at its first use.
dnnl_engine_t create_engine(const Machine& machine) {
  if (machine.instructions().narrowed) {
    const auto isa =
        machine.instructions().vectors == VectorSet::avx2 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41;
    if (ONEDNN(dnnl_set_max_cpu_isa)(isa) != dnnl_success) {
      machine.host().log(BP_LOG_WARNING, "oneDNN is already in use, and ignores cpu.isa");
    }
  }
  // Schedules already keep their primitives. This cache has no bound in bytes, remembers a failure,
  // and has a lock that a forked child can inherit.
  check(ONEDNN(dnnl_set_primitive_cache_capacity)(0), "turn off its cache");
  dnnl_engine_t engine = nullptr;
  check(ONEDNN(dnnl_engine_create)(&engine, dnnl_cpu, 0), "start");
  return engine;
}

class Pool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Pool(bp::Host host) : host_(host) {}

  int get_num_threads() const override { return static_cast<int>(host_.workers()); }
  bool get_in_parallel() const override { return inside_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    const bool outer = std::exchange(inside_, true);
    host_.parallel_for(count, [&](size_t index, size_t) { body(static_cast<int>(index), count); });
    inside_ = outer;
  }

 private:
  bp::Host host_;
  bool inside_ = false;  // A pool serves one call of one primitive.
};

template <class Object>
using Owned = std::unique_ptr<Object, dnnl_status_t (*)(Object*)>;

}  // namespace

bool takes(const Matcher& matcher, bp::Node node) {
  return machine_of(matcher.call()).onednn_dtypes().contains(node.input(0).dtype()) &&
         !matcher.is(matcher.producer(node.input(1)), "DequantizeLinear");
}

const bp::Library& library() {
  static const bp::Library loaded = open_library();
  return loaded;
}

void check(dnnl_status_t status, const char* what) {
  if (status == dnnl_success) return;
  const std::string message = std::string("oneDNN cannot ") + what;
  if (status == dnnl_out_of_memory) throw bp::Error(BP_OUT_OF_MEMORY, message + ": out of memory");
  if (status == dnnl_unimplemented || status == dnnl_invalid_arguments) bp::refuse(message);
  throw bp::Error(BP_FAILED, message + " (status " + std::to_string(status) + ")");
}

void require_room() {
  constexpr size_t kRoom = size_t{256} << 20;
  void* room = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) check(dnnl_out_of_memory, "make this kernel");
  munmap(room, kRoom);
}

dnnl_engine_t enter(const Machine& machine) {
  static dnnl_engine* const engine = create_engine(machine);
  const int workers = static_cast<int>(machine.workers());
  check(ONEDNN(dnnl_threadpool_interop_set_max_concurrency)(workers), "use the core's threads");
  return engine;
}

dnnl_data_type_t data_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return dnnl_f32;
    case DType::bf16: return dnnl_bf16;
    default: bp::refuse("oneDNN lacks this dtype");
  }
}

Layout layout(const std::vector<int64_t>& dims, DType dtype, dnnl_format_tag_t tag) {
  dnnl_memory_desc_t made = nullptr;
  check(ONEDNN(dnnl_memory_desc_create_with_tag)(&made, static_cast<int>(dims.size()), dims.data(),
                                                 data_type(dtype), tag),
        "describe this tensor");
  return {made, ONEDNN(dnnl_memory_desc_destroy)};
}

Layout layout(const std::vector<int64_t>& dims, DType dtype, const std::vector<int64_t>& strides) {
  dnnl_memory_desc_t made = nullptr;
  check(ONEDNN(dnnl_memory_desc_create_with_strides)(&made, static_cast<int>(dims.size()),
                                                     dims.data(), data_type(dtype), strides.data()),
        "describe this tensor");
  return {made, ONEDNN(dnnl_memory_desc_destroy)};
}

size_t bytes(const Layout& layout) { return ONEDNN(dnnl_memory_desc_get_size)(layout.get()); }

std::string key(const Layout& layout) {
  const auto get_blob = ONEDNN(dnnl_memory_desc_get_blob);
  size_t size = 0;
  check(get_blob(nullptr, &size, layout.get()), "name this layout");
  std::string blob(size, '\0');
  check(get_blob(reinterpret_cast<uint8_t*>(blob.data()), &size, layout.get()), "name this layout");
  return blob;
}

Attributes attributes() {
  constexpr const char* kWhat = "take these settings";
  dnnl_primitive_attr_t made = nullptr;
  check(ONEDNN(dnnl_primitive_attr_create)(&made), kWhat);
  Attributes result(made, ONEDNN(dnnl_primitive_attr_destroy));
  check(ONEDNN(dnnl_primitive_attr_set_scratchpad_mode)(made, dnnl_scratchpad_mode_user), kWhat);
  check(ONEDNN(dnnl_primitive_attr_set_fpmath_mode)(made, dnnl_fpmath_mode_strict), kWhat);
  return result;
}

Primitive::Primitive(dnnl_primitive_desc_t description)
    : description_(description, ONEDNN(dnnl_primitive_desc_destroy)),
      scratch_(layout(DNNL_ARG_SCRATCHPAD)),
      scratch_bytes_(bytes(scratch_)) {
  dnnl_primitive_t made = nullptr;
  check(ONEDNN(dnnl_primitive_create)(&made, description), "make this kernel");
  primitive_ = {made, ONEDNN(dnnl_primitive_destroy)};
}

Layout Primitive::layout(int argument) const {
  const auto* chosen =
      ONEDNN(dnnl_primitive_desc_query_md)(description_.get(), dnnl_query_exec_arg_md, argument);
  dnnl_memory_desc_t copy = nullptr;
  check(ONEDNN(dnnl_memory_desc_clone)(&copy, chosen), "report a layout");
  return {copy, ONEDNN(dnnl_memory_desc_destroy)};
}

void Primitive::run(const Machine& machine, std::initializer_list<Argument> arguments,
                    void* scratch) const {
  dnnl_engine_t engine = enter(machine);
  std::vector<Owned<dnnl_memory>> owners;
  std::vector<dnnl_exec_arg_t> bound;
  owners.reserve(arguments.size() + 1);
  bound.reserve(arguments.size() + 1);
  const auto bind = [&](const Argument& argument) {
    if (argument.data == nullptr) return;
    dnnl_memory_t memory = nullptr;
    check(ONEDNN(dnnl_memory_create)(&memory, argument.layout.get(), engine,
                                     const_cast<void*>(argument.data)),
          "use this buffer");
    owners.emplace_back(memory, ONEDNN(dnnl_memory_destroy));
    bound.push_back({argument.id, memory});
  };
  for (const Argument& argument : arguments) bind(argument);
  if (scratch_bytes_ != 0) bind({DNNL_ARG_SCRATCHPAD, scratch_, scratch});

  Pool pool(machine.host());
  dnnl::threadpool_interop::threadpool_iface* interface = &pool;
  dnnl_stream_t stream = nullptr;
  check(ONEDNN(dnnl_threadpool_interop_stream_create)(&stream, engine, interface), "make a stream");
  const Owned<dnnl_stream> owner(stream, ONEDNN(dnnl_stream_destroy));
  check(ONEDNN(dnnl_primitive_execute)(primitive_.get(), stream, static_cast<int>(bound.size()),
                                       bound.data()),
        "run this kernel");
}

Primitive reorder(const Machine& machine, const Layout& from, const Layout& to) {
  dnnl_engine_t engine = enter(machine);
  dnnl_primitive_desc_t description = nullptr;
  check(ONEDNN(dnnl_reorder_primitive_desc_create)(&description, from.get(), engine, to.get(),
                                                   engine, attributes().get()),
        "pack these weights");
  return Primitive(description);
}

}  // namespace backplane::cpu::onednn
