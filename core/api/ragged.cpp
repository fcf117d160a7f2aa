#include "device/ragged.hpp"

#include "api/tensor.hpp"

struct bp_ragged {
  bp::Ragged ragged;
};

using bp::guard;
using bp::required;

namespace {

/// Sets both results or neither.
void give_both(bp::Tensor first, bp_tensor*& first_result, bp::Tensor second,
               bp_tensor*& second_result) {
  auto handle = std::make_unique<bp_tensor>(bp_tensor{std::move(first)});
  second_result = new bp_tensor{std::move(second)};
  first_result = handle.release();
}

}  // namespace

bp_status bp_ragged_create(const bp_tensor* values, const bp_tensor* offsets, bp_ragged** ragged) {
  return guard([&] {
    bp_ragged*& result = required(ragged, "ragged");
    result = new bp_ragged{
        bp::Ragged(required(values, "values").tensor, required(offsets, "offsets").tensor)};
  });
}

bp_status bp_ragged_from_padded(const bp_tensor* padded, const bp_tensor* lengths,
                                bp_ragged** ragged) {
  return guard([&] {
    bp_ragged*& result = required(ragged, "ragged");
    result = new bp_ragged{bp::Ragged::from_padded(required(padded, "padded").tensor,
                                                   required(lengths, "lengths").tensor)};
  });
}

bp_status bp_ragged_to_padded(const bp_ragged* ragged, const void* fill, bp_tensor** padded,
                              bp_tensor** lengths) {
  return guard([&] {
    auto [rows, counts] = required(ragged, "ragged").ragged.to_padded(fill);
    give_both(std::move(rows), required(padded, "padded"), std::move(counts),
              required(lengths, "lengths"));
  });
}

bp_status bp_ragged_to(const bp_runtime* runtime, const bp_ragged* ragged, const char* device,
                       bp_ragged** moved) {
  return guard([&] {
    bp_ragged*& result = required(moved, "moved");
    result = new bp_ragged{required(ragged, "ragged").ragged.to(bp::find_place(runtime, device))};
  });
}

bp_status bp_ragged_parts(const bp_ragged* ragged, bp_tensor** values, bp_tensor** offsets) {
  return guard([&] {
    const bp::Ragged& whole = required(ragged, "ragged").ragged;
    give_both(whole.values(), required(values, "values"), whole.offsets(),
              required(offsets, "offsets"));
  });
}

void bp_ragged_release(bp_ragged* ragged) { delete ragged; }
