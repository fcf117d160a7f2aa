#include "exec/join_split.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"

namespace bp {
namespace {

size_t checked_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count)
    fail(BP_INVALID, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

Tensor host_tensor(DType dtype, Shape shape, Streams& streams) {
  if (bits(dtype) < 8) fail(BP_UNSUPPORTED, "tensors of ", dtype, " cannot be joined or split");
  BufferPtr buffer = streams.allocate(nullptr, byte_count(dtype, shape));
  return {dtype, std::move(shape), std::move(buffer), nullptr};
}

/// Both tensors are `rows` rows. Copies each of the part's to or from the whole's, at `start`
/// bytes.
size_t copy_rows(const Tensor& whole, const Tensor& part, size_t rows, size_t start,
                 bool into_whole) {
  if (part.bytes() == 0) return start;
  const size_t length = part.bytes() / rows;
  const size_t pitch = whole.bytes() / rows;
  for (size_t row = 0; row < rows; ++row) {
    char* in_whole = static_cast<char*>(whole.buffer->address().buffer) + (row * pitch) + start;
    char* in_part = static_cast<char*>(part.buffer->address().buffer) + (row * length);
    std::memcpy(into_whole ? in_whole : in_part, into_whole ? in_part : in_whole, length);
  }
  return start + length;
}

Shape split_lengths(const Tensor* split, int64_t total, Streams& streams) {
  Shape lengths{1};
  if (split != nullptr) {
    const Tensor host = streams.read(*split);
    lengths.resize(element_count(host.shape));
    for (size_t i = 0; i < lengths.size(); ++i)
      lengths[i] = load_int(host.dtype, host.buffer->address().buffer, i);
  }
  if (split == nullptr || split->shape.empty()) {
    const int64_t each = lengths[0];
    if (each <= 0) fail(BP_INVALID, "the length of the pieces is ", each);
    lengths.assign(total / each, each);
    if (total % each != 0) lengths.push_back(total % each);
  }
  int64_t left = total;
  for (const int64_t length : lengths) left = length < 0 || left < 0 ? -1 : left - length;
  if (left != 0) fail(BP_INVALID, "the lengths of the pieces do not add up to ", total);
  return lengths;
}

}  // namespace

Tensor join_tensors(std::span<const Tensor> items, int64_t axis, bool stack, Streams& streams) {
  if (items.empty()) fail(BP_INVALID, "the sequence is empty");
  const size_t along = checked_axis(axis, items[0].shape.size() + (stack ? 1 : 0));
  Shape joined;
  int64_t total = 0;
  for (const Tensor& item : items) {
    Shape shape = item.shape;
    if (shape.size() == items[0].shape.size()) {
      if (stack) shape.insert(shape.begin() + along, 1);
      total += std::exchange(shape[along], 0);
    }
    if (&item == items.data()) joined = shape;
    if (shape != joined || item.shape.size() != items[0].shape.size() ||
        item.dtype != items[0].dtype) {
      fail(BP_INVALID, "cannot join ", items[0].dtype, items[0].shape, " with ", item.dtype,
           item.shape);
    }
  }
  joined[along] = total;
  const size_t rows = element_count(std::span(joined).first(along));
  Tensor whole = host_tensor(items[0].dtype, std::move(joined), streams);
  size_t start = 0;
  for (const Tensor& item : items) start = copy_rows(whole, streams.read(item), rows, start, true);
  return whole;
}

std::vector<Tensor> split_tensor(const Tensor& whole, const Tensor* split, int64_t axis,
                                 bool keep_axis, Streams& streams) {
  const size_t along = checked_axis(axis, whole.shape.size());
  const size_t rows = element_count(std::span(whole.shape).first(along));
  const Tensor host = streams.read(whole);
  std::vector<Tensor> items;
  size_t start = 0;
  for (const int64_t length : split_lengths(split, whole.shape[along], streams)) {
    Shape shape = whole.shape;
    shape[along] = length;
    if (split == nullptr && !keep_axis) shape.erase(shape.begin() + along);
    items.push_back(host_tensor(whole.dtype, std::move(shape), streams));
    start = copy_rows(host, items.back(), rows, start, false);
  }
  return items;
}

}  // namespace bp
