// Tensors, ragged tensors and DLPack, through the public API.
#include <dlpack/dlpack.h>

#include <backplane/backplane.hpp>

#include "core/loader/scene.hpp"

using namespace backplane;
using namespace scene;
using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;

namespace {

Runtime with_devices() {
  return Runtime(
      {{"plugin", PROBE}, {"plugin", SIM}, {"probe.devices", "2"}, {"sim.devices", "2"}});
}

Tensor floats(const Floats& elements) { return Tensor::from(elements, {std::ssize(elements)}); }
Tensor ints(const Ints& elements) { return Tensor::from(elements, {std::ssize(elements)}); }

/// A producer's tensor of six floats, which counts the calls of its deleter.
struct Foreign {
  Foreign(Shape dims, Shape steps, uint64_t first = 0)
      : shape(std::move(dims)), strides(std::move(steps)) {
    managed.version = {1, 0};
    managed.flags = 0;
    managed.manager_ctx = this;
    managed.deleter = [](auto* self) { ++static_cast<Foreign*>(self->manager_ctx)->deleted; };
    managed.dl_tensor = {elements.data(),      {kDLCPU, 0},  static_cast<int32_t>(shape.size()),
                         {kDLFloat, 32, 1},    shape.data(), strides.data(),
                         first * sizeof(float)};
  }

  Floats elements = {0, 1, 2, 3, 4, 5};
  Shape shape;
  Shape strides;
  int deleted = 0;
  DLManagedTensorVersioned managed;
};

Tensor from_dlpack(DLManagedTensorVersioned* managed, const bp_runtime* runtime = nullptr) {
  return Tensor(detail::result<bp_tensor*>(bp_tensor_from_dlpack, runtime, managed));
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  return detail::result<DLManagedTensorVersioned*>(bp_tensor_to_dlpack, tensor.get());
}

}  // namespace

TEST_CASE("elements survive a move between any two devices, and outlive the runtime") {
  Tensor last;
  {
    const Runtime runtime = with_devices();
    const Strings places = {"cpu:0", "sim:0", "sim:1", "probe:0", "probe:1"};
    for (const std::string& from : places) {
      for (const std::string& to : places) {
        last = floats({1, 2, 3}).to(runtime.device(from)).to(runtime.device(to));
        CHECK(last.device() == to);
        CHECK(last.to_vector<float>() == Floats{1, 2, 3});
        CHECK(floats({}).to(runtime.device(from)).to(runtime.device(to)).size() == 0);
      }
    }
  }
  CHECK(last.to(with_devices().device("probe:1")).to_vector<float>() == Floats{1, 2, 3});
  CHECK_THROWS_WITH(last.data(),
                    ContainsSubstring("on probe:1, whose memory the host cannot read"));
}

TEST_CASE("bad arguments for a tensor are named") {
  CHECK_THROWS_WITH(Tensor::empty(static_cast<DType>(8), {1}), ContainsSubstring("8 is not"));
  CHECK_THROWS_WITH(Tensor::empty(DType::f32, Shape(33, 1)), ContainsSubstring("rank of 33"));
  CHECK_THROWS_AS(Tensor::empty(DType::f32, {-1}), Error);
  CHECK_THROWS_AS(Tensor::empty(DType::f32, {INT64_MAX, 2}), Error);
  CHECK_THROWS_WITH(Tensor::wrap(nullptr, DType::f32, {1}), ContainsSubstring("'data' is NULL"));
  CHECK_THROWS_WITH(floats({1}).copy_from(ints({1, 2})),
                    "cannot copy a tensor of i64 [2] into one of f32 [1]");
  CHECK(bp_dtype_name(8) == nullptr);
  CHECK(bp_dtype_bits(BP_I4) == 4);
}

TEST_CASE("wrapped memory is released once, after its last use, and not after a failure") {
  alignas(float) char bytes[8] = {};
  int released = 0;
  const auto wrap = [&](char* data) {
    return Tensor(detail::result<bp_tensor*>(
        bp_tensor_wrap, nullptr, nullptr, BP_F32, nullptr, 0, data,
        [](void* count) { ++*static_cast<int*>(count); }, &released));
  };
  CHECK_THROWS_WITH(wrap(bytes + 1), ContainsSubstring("not aligned"));
  Tensor alias = wrap(bytes).to({});
  CHECK(alias.data() == bytes);
  CHECK(released == 0);
  alias = {};
  CHECK(released == 1);
}

TEST_CASE("a tensor on a device is saved and loaded in both formats") {
  const Folder folder;
  for (const char* name : {"/x.npy", "/x.pb"}) {
    Tensor::from<float>({1, 2}, {2, 1}).to(with_devices().device("sim")).save(folder.path + name);
    const Tensor loaded = Tensor::load(folder.path + name);
    CHECK(loaded.shape() == Shape{2, 1});
    CHECK(loaded.to_vector<float>() == Floats{1, 2});
  }
}

TEST_CASE("dense DLPack memory is shared, and any other layout is packed") {
  Foreign dense({2, 1, 2}, {2, 99, 1}, 1);
  CHECK(from_dlpack(&dense.managed).data() == &dense.elements[1]);
  CHECK(dense.deleted == 1);

  const auto packed = [](Foreign&& foreign) {
    const Tensor tensor = from_dlpack(&foreign.managed);
    CHECK(foreign.deleted == 1);
    return tensor.to_vector<float>();
  };
  CHECK(packed({{3, 2}, {1, 3}}) == Floats{0, 3, 1, 4, 2, 5});
  CHECK(packed({{3}, {-2}, 5}) == Floats{5, 3, 1});
  CHECK(packed({{2, 2}, {0, 1}}) == Floats{0, 1, 0, 1});
}

TEST_CASE("a refused DLPack tensor stays with its producer, and a read-only one stays so") {
  Foreign foreign({6}, {1});
  foreign.managed.dl_tensor.dtype.code = kDLComplex;
  CHECK_THROWS_WITH(from_dlpack(&foreign.managed), ContainsSubstring("no dtype matches"));
  foreign.managed.version.major = 2;
  CHECK_THROWS_WITH(from_dlpack(&foreign.managed), ContainsSubstring("DLPack version 2"));
  CHECK(foreign.deleted == 0);

  Foreign constant({1}, {1});
  constant.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor again = from_dlpack(to_dlpack(from_dlpack(&constant.managed)));
  CHECK_THROWS_WITH(again.copy_from(floats({7})), ContainsSubstring("read-only"));
}

TEST_CASE("every dtype goes through DLPack and back") {
  for (bp_dtype number = 0; number < 64; ++number) {
    if (bp_dtype_bits(number) == 0) continue;
    const Tensor tensor = Tensor::empty(static_cast<DType>(number), {2, 4});
    DLManagedTensorVersioned* managed = to_dlpack(tensor);
    CHECK(managed->dl_tensor.strides[0] == 4);
    const Tensor back = from_dlpack(managed);
    CHECK(back.dtype() == tensor.dtype());
    CHECK(back.data() == tensor.data());
  }
}

TEST_CASE("a device's buffer is taken only on that device, and only inside the view") {
  const Runtime runtime = with_devices();
  DLManagedTensorVersioned* managed = to_dlpack(floats({1, 2}).to(runtime.device("probe:1")));
  CHECK(managed->dl_tensor.device.device_id == 1);
  CHECK_THROWS_WITH(
      Tensor::wrap(managed->dl_tensor.data, DType::f32, {2}, runtime.device("probe:0")),
      "probe:0 refuses the buffer: it is not this device's");
  const Runtime narrow({{"plugin", PROBE}, {"probe.devices", "2"}, {"probe.visible", "0"}});
  CHECK_THROWS_WITH(from_dlpack(managed, narrow.get()),
                    ContainsSubstring("outside this process's"));

  managed->dl_tensor.shape[0] = 1;
  managed->dl_tensor.byte_offset = sizeof(float);
  const Tensor second = from_dlpack(managed, runtime.get());
  CHECK(second.device() == "probe:1");
  CHECK(second.to_vector<float>() == Floats{2});
}

TEST_CASE("a ragged tensor stays whole on one device through moves and padding") {
  const Runtime runtime = with_devices();
  const Tensor values = Tensor::from<float>({1, 2, 3, 4, 5, 6}, {3, 2});
  for (const std::string place : {"cpu:0", "sim:1", "probe:0"}) {
    const RaggedTensor ragged = RaggedTensor(values, ints({0, 2, 2, 3})).to(runtime.device(place));
    const float fill = -1;
    const auto [padded, lengths] = ragged.to_padded(&fill);
    CHECK(padded.shape() == Shape{3, 2, 2});
    CHECK(padded.to_vector<float>() == Floats{1, 2, 3, 4, -1, -1, -1, -1, 5, 6, -1, -1});
    CHECK(lengths.to_vector<int64_t>() == Ints{2, 0, 1});
    CHECK(ragged.to_padded().first.to_vector<float>().back() == 0);

    const RaggedTensor back = RaggedTensor::from_padded(padded, lengths);
    CHECK(back.values().to_vector<float>() == values.to_vector<float>());
    CHECK(back.offsets().to_vector<int64_t>() == Ints{0, 2, 2, 3});
    for (const Tensor& part :
         {ragged.values(), ragged.offsets(), padded, lengths, back.values(), back.offsets()}) {
      CHECK(part.device() == place);
    }
  }
  CHECK(RaggedTensor(floats({}), ints({0})).to_padded().first.shape() == Shape{0, 0});
}

TEST_CASE("split parts and malformed offsets are refused") {
  const Runtime runtime = with_devices();
  const Device device = runtime.device("sim:0");
  const Tensor values = floats({1, 2, 3});
  CHECK_THROWS_WITH(RaggedTensor(values.to(device), ints({0, 3})),
                    ContainsSubstring("values are on sim:0 but the offsets are on cpu:0"));
  CHECK_THROWS_WITH(RaggedTensor(values.to(device), ints({0, 3}).to(runtime.device("sim:1"))),
                    ContainsSubstring("offsets are on sim:1"));
  CHECK_THROWS_WITH(RaggedTensor(values, ints({})), ContainsSubstring("start with 0"));
  CHECK_THROWS_WITH(RaggedTensor(values, ints({1, 3})), ContainsSubstring("start with 0"));
  CHECK_THROWS_WITH(RaggedTensor(values.to(device), ints({0, 2, 1, 3}).to(device)),
                    ContainsSubstring("fall from 2 to 1 at index 2"));
  CHECK_THROWS_WITH(RaggedTensor(values, ints({0, 4})), ContainsSubstring("end at 4"));
  CHECK_THROWS_WITH(RaggedTensor(values, floats({0, 3})), ContainsSubstring("i32 or i64"));

  const Tensor padded = Tensor::from<float>({1, 2}, {1, 2});
  CHECK_THROWS_WITH(RaggedTensor::from_padded(padded.to(device), ints({1})),
                    ContainsSubstring("one device"));
  CHECK_THROWS_WITH(RaggedTensor::from_padded(padded, ints({3})), ContainsSubstring("length 3"));
  CHECK_THROWS_WITH(RaggedTensor::from_padded(padded, ints({1, 1})),
                    ContainsSubstring("2 lengths"));

  const RaggedTensor changed(values, ints({0, 3}));
  changed.offsets().data<int64_t>()[1] = 1000;
  CHECK_THROWS_WITH(changed.to_padded(), ContainsSubstring("end at 1000"));
}
