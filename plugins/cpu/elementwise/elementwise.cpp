// The ops that take each position alone: arithmetic, logic, activations, casts and quantisation.
#include <limits>

#include "elementwise/operation.hpp"
#include "families.hpp"
#include "matmul/dynamic_range.hpp"

namespace backplane::cpu {
namespace {

/// Waking a thread and moving lines between caches costs more than a short loop.
constexpr size_t kGrain = 2 * grain_for(1);

/// Clip's limit, which may change between runs.
float limit_of(const Machine& machine, bp::Value value, float absent) {
  if (value) convert(machine, value.data(), value.dtype(), &absent, DType::f32, 1);
  return absent;
}

class Elementwise {
 public:
  /// One walk; and for Sum, Max and Min another for each input after the second.
  using Plan = std::vector<Walk>;

  static void check(bp::Call& call) {
    const std::string_view op = call.op();
    if (is_variadic(op) && call.num_inputs() < 2) bp::refuse("it has only one input");
    if (call.get_int("block_size") != 0) bp::refuse("its scales are for blocks");
    if (call.get_int("precision") > BP_F32) bp::refuse("its precision is not f32");
  }

  explicit Elementwise(bp::Call& call)
      : quantizes_(call.op().ends_with("izeLinear")), operation_(Matcher(call), call.node(0)) {
    if (operation_.loop == nullptr) bp::refuse("cpu has no loop for these dtypes");
  }

  Plan specialize(bp::Call& call) const {
    const Shape shape = shape_of(call.output(0));
    std::vector<Shape> strides;
    for (size_t i = 0; i < operation_.operands; ++i) {
      const bp::Value input = call.input(i);
      strides.push_back(quantizes_ && i > 0 ? along_axis(call, input)
                                            : broadcast_strides(shape_of(input), shape.size()));
    }
    Plan plan = {Walk(shape, strides)};
    for (size_t i = 2; is_variadic(call.op()) && i < call.num_inputs(); ++i) {
      strides = {dense_strides(shape), broadcast_strides(shape_of(call.input(i)), shape.size())};
      plan.emplace_back(shape, strides);
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    apply(call, plan[0], {call.input(0), call.input(1), call.input(2)});
    for (size_t i = 1; i < plan.size(); ++i) {
      apply(call, plan[i], {call.output(0), call.input(i + 1)});
    }
  }

 private:
  using Values = std::array<bp::Value, Walk::kOperands>;

  static bool is_variadic(std::string_view op) { return op == "Sum" || op == "Max" || op == "Min"; }

  /// The strides of a scale or a zero point.
  static Shape along_axis(const bp::Call& call, bp::Value value) {
    const bp::Value x = call.input(0);
    Shape strides(x.rank());
    if (!value || value.size() == 1) return strides;
    const int64_t axis = call.get_int("axis");
    if (x.dim(axis) != static_cast<int64_t>(value.size())) {
      bp::invalid("the scale's shape does not fit the input's");
    }
    strides[from_front(axis, x.rank())] = 1;
    return strides;
  }

  void apply(const bp::Call& call, const Walk& walk, const Values& inputs) const {
    const Machine& machine = machine_of(call);
    const bp::Value y = call.output(0);
    LoopArgs first;
    first.parameters = operation_.parameters;
    if (operation_.reads_limits) {
      constexpr float kInfinity = std::numeric_limits<float>::infinity();
      first.parameters.alpha = limit_of(machine, inputs[1], -kInfinity);
      first.parameters.beta = limit_of(machine, inputs[2], kInfinity);
    }
    std::array<size_t, Walk::kOperands> widths{};
    for (size_t i = 0; i < operation_.operands; ++i) {
      first.inputs[i] = inputs[i] ? inputs[i].data() : &kNoZeroPoint;
      first.steps[i] = walk.inner().strides[i];
      widths[i] = inputs[i] ? width_of(inputs[i].dtype()) : 0;
    }
    char* const output = y.data<char>();
    const size_t width = width_of(y.dtype());
    machine.parallel_ranges(walk.size(), kGrain, [&](size_t begin, size_t end, size_t) {
      LoopArgs args = first;
      walk.for_each(begin, end, [&](const Walk::Offsets& offsets, size_t position, size_t count) {
        for (size_t i = 0; i < operation_.operands; ++i) {
          args.inputs[i] = static_cast<const char*>(first.inputs[i]) + (offsets[i] * widths[i]);
        }
        args.output = output + (position * width);
        args.count = count;
        operation_.widens ? run_widened(machine, args, inputs[0].dtype(), y.dtype())
                          : operation_.loop(args);
      });
    });
  }

  /// Passes f16 and bf16 through pieces of f32 on the stack.
  void run_widened(const Machine& machine, const LoopArgs& whole, DType from, DType to) const {
    constexpr size_t kPiece = 1024;
    alignas(64) float pieces[2][kPiece];
    for (size_t done = 0; done < whole.count; done += kPiece) {
      LoopArgs part = whole;
      part.count = std::min(kPiece, whole.count - done);
      for (size_t i = 0; i < operation_.operands; ++i) {
        part.inputs[i] =
            static_cast<const char*>(whole.inputs[i]) + (done * whole.steps[i] * width_of(from));
        if (!is_half(from)) continue;
        convert(machine, part.inputs[i], from, pieces[i], DType::f32,
                whole.steps[i] == 0 ? 1 : part.count);
        part.inputs[i] = pieces[i];
      }
      void* output = static_cast<char*>(whole.output) + (done * width_of(to));
      part.output = is_half(to) ? pieces[whole.steps[0] == 0 ? 1 : 0] : output;
      operation_.loop(part);
      if (is_half(to)) convert(machine, part.output, DType::f32, output, to, part.count);
    }
  }

  bool quantizes_;
  Operation operation_;
};

template <class T>
void clip_integers(bp::Call& call) {
  const T low = call.input(1) ? call.input<T>(1)[0] : std::numeric_limits<T>::min();
  const T high = call.input(2) ? call.input<T>(2)[0] : std::numeric_limits<T>::max();
  std::ranges::transform(call.input<T>(0), call.output<T>(0).begin(),
                         [=](T x) { return std::min(std::max(x, low), high); });
}

void dynamic_quantize(bp::Call& call) {
  const Machine& machine = machine_of(call);
  const auto x = call.input<float>(0);
  const Quantization chosen = choose_quantization(machine, {x.data(), x.size()});
  const float scale = chosen.scale;
  const auto zero_point = static_cast<uint8_t>(chosen.zero_point);
  if (call.output(1)) *call.output(1).data<float>() = scale;
  if (call.output(2)) *call.output(2).data<uint8_t>() = zero_point;
  auto* y = call.output(0).data<uint8_t>();
  if (y == nullptr || x.empty()) return;
  const Loop quantize = vector_loop(machine, "QuantizeLinear", DType::f32, DType::u8);
  machine.parallel_ranges(x.size(), kGrain, [&](size_t begin, size_t end, size_t) {
    quantize({{x.data() + begin, &scale, &zero_point}, {1, 0, 0}, y + begin, end - begin, {}});
  });
}

}  // namespace

void declare_elementwise(bp::Plugin& plugin, const Machine& machine) {
  const bp::DTypes f32 = {DType::f32};
  const bp::DTypes integers = {DType::i32, DType::i64};
  const bp::DTypes bytes = {DType::u8, DType::i8};
  const bp::DTypes flags = {DType::boolean};
  // Declaring bf16 lets it stay narrow between two products.
  const bp::DTypes floats = machine.product_dtypes();
  const auto declare = [&](std::initializer_list<const char*> ops, bp::DTypes dtypes) {
    for (const char* op : ops) plugin.op<Elementwise>(op, dtypes).overwrites(0);
  };
  declare({"Clip", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Swish"},
          floats);
  declare({"Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "Log", "Mish", "PRelu", "Reciprocal",
           "Round", "Sin", "Softplus", "Sqrt", "Tanh"},
          f32);
  declare({"Abs", "Neg", "Sign"}, f32 | integers);
  declare({"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"}, integers);
  plugin.op("Clip", {DType::i32}, clip_integers<int32_t>).overwrites(0);
  plugin.op("Clip", {DType::i64}, clip_integers<int64_t>).overwrites(0);
  declare({"And", "Not", "Or", "Xor"}, flags);
  for (const char* op : {"Add", "Mul"}) {
    plugin.op<Elementwise>(op, floats | integers).overwrites(0).overwrites(1);
  }
  for (const char* op : {"Div", "Sub"}) {
    plugin.op<Elementwise>(op, f32 | integers).overwrites(0).overwrites(1);
  }
  for (const char* op : {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min"}) {
    plugin.op<Elementwise>(op, f32 | integers);
  }
  plugin.op<Elementwise>("Equal", f32 | integers | flags);
  plugin.op<Elementwise>("IsNaN", f32);
  plugin.op<Elementwise>("Sum", f32);
  plugin.op<Elementwise>("Pow", f32).types(f32).overwrites(0);
  plugin.op<Elementwise>("Where", f32 | integers | bytes | flags).overwrites(1).overwrites(2);
  declare({"Add", "Div", "Exp", "Mul", "Sqrt", "Sub"}, {DType::f64});

  const bp::DTypes all = f32 | integers | bytes | flags | bp::DTypes{DType::f16, DType::bf16};
  plugin.op<Elementwise>("Cast", all).types(all);
  // Not to or from 16 bits, which would round twice on the way through f32.
  const bp::DTypes wide = f32 | integers | bp::DTypes{DType::f64};
  plugin.op<Elementwise>("Cast", wide).types(wide);
  plugin.op<Elementwise>("QuantizeLinear", f32).types(f32).types(bytes);
  plugin.op<Elementwise>("DequantizeLinear", bytes | bp::DTypes{DType::i32}).types(f32).types(f32);
  plugin.op("DynamicQuantizeLinear", f32, dynamic_quantize);
}

}  // namespace backplane::cpu
