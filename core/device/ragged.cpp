#include "device/ragged.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace bp {
namespace {

char* host_bytes(const Tensor& tensor) {
  const Address address = tensor.buffer->address();
  return static_cast<char*>(address.buffer) + address.offset;
}

void require_one_device(const Tensor& a, const char* a_name, const Tensor& b, const char* b_name) {
  if (a.buffer->device() == b.buffer->device() && device_name(a) == device_name(b)) return;
  fail(BP_INVALID, "the ", a_name, " are on ", device_name(a), " but the ", b_name, " are on ",
       device_name(b), device_name(a) == device_name(b) ? " of another runtime" : "",
       "; a ragged tensor lives on one device");
}

std::vector<int64_t> read_indices(const Tensor& tensor, const char* what) {
  if (!contains(kIndices, tensor.dtype) || tensor.shape.size() != 1) {
    fail(BP_INVALID, "the ", what, " must be a list of i32 or i64, not ", tensor.dtype, " ",
         tensor.shape);
  }
  const Tensor host = move_tensor(tensor, nullptr);
  std::vector<int64_t> indices(tensor.shape[0]);
  for (size_t i = 0; i < indices.size(); ++i)
    indices[i] = load_int(host.dtype, host_bytes(host), i);
  return indices;
}

Tensor make_indices(const DevicePtr& device, DType dtype, std::span<const int64_t> indices) {
  const Tensor host = allocate_tensor(nullptr, dtype, {std::ssize(indices)});
  for (size_t i = 0; i < indices.size(); ++i) store_int(dtype, host_bytes(host), i, indices[i]);
  return move_tensor(host, device);
}

std::vector<int64_t> checked_offsets(const Tensor& values, const Tensor& offsets) {
  if (values.shape.empty()) fail(BP_INVALID, "the values of a ragged tensor cannot be a scalar");
  std::vector<int64_t> bounds = read_indices(offsets, "offsets");
  if (bounds.empty() || bounds[0] != 0) fail(BP_INVALID, "the offsets must start with 0");
  const auto fall = std::is_sorted_until(bounds.begin(), bounds.end());
  if (fall != bounds.end()) {
    fail(BP_INVALID, "the offsets fall from ", fall[-1], " to ", *fall, " at index ",
         fall - bounds.begin());
  }
  if (bounds.back() != values.shape[0]) {
    fail(BP_INVALID, "the offsets end at ", bounds.back(), ", but there are ", values.shape[0],
         " values");
  }
  return bounds;
}

/// The size of one item: what is left after the first `axes` dimensions.
size_t item_bytes(const Tensor& tensor, size_t axes) {
  if (bits(tensor.dtype) % 8 != 0) {
    fail(BP_UNSUPPORTED, "padding needs elements of whole bytes, which ", tensor.dtype, " lacks");
  }
  return byte_count(tensor.dtype, std::span(tensor.shape).subspan(axes));
}

}  // namespace

Ragged::Ragged(Tensor values, Tensor offsets)
    : values_(std::move(values)), offsets_(std::move(offsets)) {
  require_one_device(values_, "values", offsets_, "offsets");
  checked_offsets(values_, offsets_);
}

Ragged Ragged::to(const DevicePtr& device) const {
  Ragged moved = *this;
  moved.values_ = move_tensor(values_, device);
  moved.offsets_ = move_tensor(offsets_, device);
  return moved;
}

Ragged Ragged::from_padded(const Tensor& padded, const Tensor& lengths) {
  require_one_device(padded, "padded rows", lengths, "lengths");
  const std::vector<int64_t> counts = read_indices(lengths, "lengths");
  if (padded.shape.size() < 2 || padded.shape[0] != lengths.shape[0]) {
    fail(BP_INVALID, "with ", counted(counts.size(), "length"), " the padded rows need the shape [",
         counts.size(), ", longest, ...], not ", padded.shape);
  }
  const int64_t width = padded.shape[1];
  std::vector<int64_t> bounds = {0};
  for (const int64_t count : counts) {
    if (count < 0 || count > width) {
      fail(BP_INVALID, "row ", bounds.size() - 1, " has the length ", count,
           ", which is not from 0 to ", width);
    }
    bounds.push_back(bounds.back() + count);
    if (bounds.back() > kMaxElements) fail(BP_INVALID, "the rows have too many items in all");
  }
  const size_t item = item_bytes(padded, 2);
  Shape shape(padded.shape.begin() + 1, padded.shape.end());
  shape[0] = bounds.back();
  const Tensor source = move_tensor(padded, nullptr);
  const Tensor values = allocate_tensor(nullptr, padded.dtype, shape);
  for (size_t row = 0; row < counts.size(); ++row) {
    std::copy_n(host_bytes(source) + (row * width * item), counts[row] * item,
                host_bytes(values) + (bounds[row] * item));
  }
  const DType index = bounds.back() > INT32_MAX ? DType::i64 : lengths.dtype;
  return {move_tensor(values, padded.device), make_indices(padded.device, index, bounds)};
}

std::pair<Tensor, Tensor> Ragged::to_padded(const void* fill) const {
  // Checked again, because the application shares the offsets' memory and may have changed it.
  const std::vector<int64_t> bounds = checked_offsets(values_, offsets_);
  std::vector<int64_t> counts;
  int64_t width = 0;
  for (size_t row = 0; row + 1 < bounds.size(); ++row) {
    width = std::max(width, counts.emplace_back(bounds[row + 1] - bounds[row]));
  }
  const size_t item = item_bytes(values_, 1);
  Shape shape = values_.shape;
  shape[0] = width;
  shape.insert(shape.begin(), std::ssize(counts));
  const Tensor source = move_tensor(values_, nullptr);
  const Tensor padded = allocate_tensor(nullptr, values_.dtype, shape);
  const size_t element = bits(padded.dtype) / 8;
  for (size_t row = 0; row < counts.size(); ++row) {
    char* start = host_bytes(padded) + (row * width * item);
    char* const end = start + (width * item);
    start = std::copy_n(host_bytes(source) + (bounds[row] * item), counts[row] * item, start);
    if (fill == nullptr) {
      std::fill(start, end, 0);
    } else {
      for (; start != end; start += element) std::memcpy(start, fill, element);
    }
  }
  return {move_tensor(padded, values_.device),
          make_indices(values_.device, offsets_.dtype, counts)};
}

}  // namespace bp
