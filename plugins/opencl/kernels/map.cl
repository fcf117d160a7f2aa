// Kernels with a work-item for each element of the result.

// A tensor is two parameters: a buffer, which is null if it is absent, and an offset in elements.
#define TENSOR(type, name) global type *name##_buffer, ulong name##_offset
#define AT(name, index) name##_buffer[name##_offset + (long)(index)]
#define PRESENT(name) (name##_buffer != 0)

// Comparisons are written so that NaN passes through, which fmin, fmax and clamp would stop.
static float at_least(float x, float low) { return x < low ? low : x; }
static float at_most(float x, float high) { return x > high ? high : x; }
static float larger(float a, float b) { return b > a || isnan(b) ? b : a; }
static float within_unit(float x) { return at_most(at_least(x, 0.0f), 1.0f); }

static float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which reaches 0 where some drivers' tanh stops short of -1.
static float gelu_tanh(float x) {
  const float root_of_two_over_pi = 0.7978845608f;
  return x * sigmoid(2.0f * root_of_two_over_pi * (x + 0.044715f * x * x * x));
}

static float apply_unary(int op, float x, float alpha, float beta) {
  switch (op) {
    case kErf: return erf(x);
    case kExp: return exp(x);
    case kGelu: return 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
    case kGeluTanh: return gelu_tanh(x);
    case kHardSigmoid: return within_unit(alpha * x + beta);
    case kHardSwish: return x * within_unit(x / 6.0f + 0.5f);
    case kLeakyRelu: return x < 0.0f ? alpha * x : x;
    case kNeg: return -x;
    case kRelu: return at_least(x, 0.0f);
    case kSigmoid: return sigmoid(x);
    case kSqrt: return sqrt(x);
    default: return tanh(x);
  }
}

static float apply_binary(int op, float a, float b) {
  switch (op) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    default: return a / b;
  }
}

kernel void unary(int count, int op, float alpha, float beta, TENSOR(float, x), TENSOR(float, y)) {
  const int i = get_global_id(0);
  if (i < count) AT(y, i) = apply_unary(op, AT(x, i), alpha, beta);
}

kernel void clip(int count, TENSOR(float, x), TENSOR(float, low), TENSOR(float, high),
                 TENSOR(float, y)) {
  const int i = get_global_id(0);
  if (i >= count) return;
  const float raised = PRESENT(low) ? at_least(AT(x, i), AT(low, 0)) : AT(x, i);
  AT(y, i) = PRESENT(high) ? at_most(raised, AT(high, 0)) : raised;
}

kernel void binary(Walk walk, int op, TENSOR(float, a), TENSOR(float, b), TENSOR(float, y)) {
  const int i = get_global_id(0);
  if (i >= walk.count) return;
  const Offsets at = locate(&walk, i);
  AT(y, i) = apply_binary(op, AT(a, at.of[0]), AT(b, at.of[1]));
}

kernel void equal(Walk walk, TENSOR(float, a), TENSOR(float, b), TENSOR(uchar, y)) {
  const int i = get_global_id(0);
  if (i >= walk.count) return;
  const Offsets at = locate(&walk, i);
  AT(y, i) = AT(a, at.of[0]) == AT(b, at.of[1]);
}

kernel void where(Walk walk, TENSOR(uchar, condition), TENSOR(float, a), TENSOR(float, b),
                  TENSOR(float, y)) {
  const int i = get_global_id(0);
  if (i >= walk.count) return;
  const Offsets at = locate(&walk, i);
  AT(y, i) = AT(condition, at.of[0]) != 0 ? AT(a, at.of[1]) : AT(b, at.of[2]);
}

// Starts the result of a product with its bias, or with zeros.
kernel void fill(Walk walk, float factor, TENSOR(float, bias), TENSOR(float, y)) {
  const int i = get_global_id(0);
  if (i >= walk.count) return;
  AT(y, i) = PRESENT(bias) && factor != 0.0f ? factor * AT(bias, locate(&walk, i).of[0]) : 0.0f;
}

kernel void copy(Walk walk, TENSOR(uint, x), TENSOR(uint, y)) {
  const int i = get_global_id(0);
  if (i >= walk.count) return;
  const Offsets at = locate(&walk, i);
  AT(y, at.of[1]) = AT(x, at.of[0]);
}

// The walk's second tensor is `starts`: where the slice that each index names begins.
kernel void gather(Walk walk, TENSOR(uint, x), TENSOR(int, starts), TENSOR(uint, y)) {
  const int i = get_global_id(0);
  if (i >= walk.count) return;
  const Offsets at = locate(&walk, i);
  AT(y, i) = AT(x, at.of[0] + AT(starts, at.of[1]));
}
