#include "ml/base/rows.hpp"

namespace ml {

void require_operands(const bp::Node& node, size_t inputs, size_t outputs) {
  if (node.num_inputs() != inputs || node.num_outputs() > outputs) {
    bp::invalid("it must have " + std::to_string(inputs) + " in and " + std::to_string(outputs) +
                " out, not " + std::to_string(node.num_inputs()) + " and " +
                std::to_string(node.num_outputs()) + " operands");
  }
  for (size_t i = 0; i < inputs; ++i) {
    if (!node.input(i)) bp::invalid("its input " + std::to_string(i) + " is missing");
  }
}

int64_t row_count(bp::Value x) {
  if (x.rank() == 0 || x.rank() > 2) {
    bp::invalid("its input must have rank 1 or 2, not " + std::to_string(x.rank()));
  }
  return x.rank() == 1 ? 1 : x.dim(0);
}

void describe(const bp::Call& call, size_t output, DType dtype, const bp::Shape& shape) {
  if (call.output(output)) call.set_output(call.output(output), dtype, shape);
}

void describe_if_ranked(const bp::Call& call, DType dtype, const bp::Shape& shape) {
  if (call.input(0).rank() >= 0 || !call.output(0)) return describe(call, 0, dtype, shape);
  const bp_status status = call.host().raw()->output(&call.raw_call(), call.output(0).index(),
                                                     static_cast<bp_dtype>(dtype), -1, nullptr);
  if (status != BP_OK) throw bp::Error(status, "");
}

void require_features(bp::Value x, size_t expected) {
  if (x.dim(-1) < 0 || static_cast<size_t>(x.dim(-1)) == expected) return;
  bp::invalid("the number of features must be " + std::to_string(expected) + ", not " +
              std::to_string(x.dim(-1)));
}

const float* float_row(bp::Value x, size_t row, std::vector<float>& buffer) {
  const size_t width = x.dim(-1);
  if (x.dtype() == DType::f32) return x.data<const float>() + (row * width);
  with_elements(x, [&](const auto* elements) {
    buffer.assign(elements + (row * width), elements + ((row + 1) * width));
  });
  return buffer.data();
}

void for_ranges(const bp::Call& call, size_t count, size_t cost,
                const std::function<void(size_t, size_t)>& body) {
  constexpr size_t kCostOfTask = size_t{1} << 16U;
  const size_t step = std::max<size_t>(kCostOfTask / (cost + 1), 1);
  if (count <= step) return body(0, count);
  call.parallel_for((count + step - 1) / step, [&](size_t task, size_t /*worker*/) {
    body(task * step, std::min((task + 1) * step, count));
  });
}

}  // namespace ml
