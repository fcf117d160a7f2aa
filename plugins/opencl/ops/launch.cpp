#include "ops/launch.hpp"

namespace bp_opencl {
namespace {

Operand operand_of(bp::Value value) {
  if (!value) return {};
  return {static_cast<cl_mem>(value.raw().buffer), value.raw().offset * 8 / bits(value.dtype())};
}

}  // namespace

Operand Launch::input(size_t index) const { return operand_of(call_.input(index)); }

Operand Launch::output(size_t index) const { return operand_of(call_.output(index)); }

Operand Launch::scratch() const {
  const bp_call& raw = call_.raw_call();
  return {static_cast<cl_mem>(raw.scratch), raw.scratch_offset / sizeof(float)};
}

Owned<cl_mem> Launch::upload(std::span<int> numbers) const {
  return create("allocate", cl().clCreateBuffer, device_.context().raw(),
                CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, numbers.size_bytes(), numbers.data());
}

void Launch::for_elements(const char* kernel, int count,
                          std::initializer_list<Argument> arguments) const {
  const auto lanes = static_cast<int>(device_.context().lanes());
  for_rows(kernel, (count + lanes - 1) / lanes, arguments);
}

void Launch::for_rows(const char* kernel, int count,
                      std::initializer_list<Argument> arguments) const {
  if (count == 0) return;
  cl_kernel handle = device_.kernel(kernel);
  cl_uint index = 0;
  const auto pass = [&](const void* bytes, size_t size) {
    check(cl().clSetKernelArg(handle, index++, size, bytes), "pass an argument to a kernel");
  };
  for (const Argument& argument : arguments) {
    pass(argument.bytes, argument.size);
    if (argument.operand != nullptr) pass(&argument.operand->offset, sizeof(cl_ulong));
  }
  const size_t lanes = device_.context().lanes();
  const size_t items = count * lanes;
  check(
      cl().clEnqueueNDRangeKernel(queue(), handle, 1, nullptr, &items, &lanes, 0, nullptr, nullptr),
      "launch a kernel");
}

}  // namespace bp_opencl
