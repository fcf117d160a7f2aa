// Kernels with a work-group for each row. `rows` walks over their first elements, and `row` along
// one of them. A lane writes only elements that it alone reads, so results may replace inputs.

#define EACH_OF_LANE(i, row) for (int i = get_local_id(0); i < row.count; i += LANES)

// A running sum that does not drift, however long: each term makes up for the last one's rounding.
typedef struct {
  float value;
  float excess;
} Total;

static void add_to(Total* total, float term) {
  const float corrected = term - total->excess;
  const float next = total->value + corrected;
  total->excess = isfinite(next) ? (next - total->value) - corrected : 0.0f;
  total->value = next;
}

static Total start_fold(int op) {
  const Total total = {op == kMax ? -INFINITY : 0.0f, 0.0f};
  return total;
}

static void fold_into(int op, Total* total, float x) {
  if (op == kMax) {
    total->value = larger(total->value, x);
  } else {
    add_to(total, x);
  }
}

static float fold(int op, float a, float b) { return op == kMax ? larger(a, b) : a + b; }

// Gives every lane the fold of all lanes' values.
static float fold_lanes(int op, float value, local float* shared) {
  barrier(CLK_LOCAL_MEM_FENCE);  // Until every lane has read the last result.
  shared[get_local_id(0)] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) {
    for (int lane = 1; lane < LANES; ++lane) value = fold(op, value, shared[lane]);
    shared[0] = value;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return shared[0];
}

kernel void reduce(Walk rows, Walk row, int op, TENSOR(float, x), TENSOR(float, y)) {
  local float shared[LANES];
  x_offset += locate(&rows, get_group_id(0)).of[0];
  Total part = start_fold(op);
  EACH_OF_LANE(i, row) fold_into(op, &part, AT(x, locate(&row, i).of[0]));
  const float whole = fold_lanes(op, part.value, shared);
  if (get_local_id(0) == 0) AT(y, get_group_id(0)) = op == kMean ? whole / row.count : whole;
}

// A row lies along one axis.
kernel void softmax(Walk rows, Walk row, TENSOR(float, x), TENSOR(float, y)) {
  local float shared[LANES];
  const int first = locate(&rows, get_group_id(0)).of[0];
  const int step = row.stride[0][0];
  float most = -INFINITY;
  EACH_OF_LANE(i, row) most = larger(most, AT(x, first + i * step));
  most = fold_lanes(kMax, most, shared);
  Total part = start_fold(kSum);
  EACH_OF_LANE(i, row) {
    const float power = exp(AT(x, first + i * step) - most);
    AT(y, first + i * step) = power;
    add_to(&part, power);
  }
  const float sum = fold_lanes(kSum, part.value, shared);
  EACH_OF_LANE(i, row) AT(y, first + i * step) /= sum;
}

// Layer normalization, or RMS normalization if it is not `centered`. Rows are dense, and the walks
// go over `scale` and `bias`.
kernel void normalize_rows(Walk rows, Walk row, int centered, float epsilon, TENSOR(float, x),
                           TENSOR(float, scale), TENSOR(float, bias), TENSOR(float, y),
                           TENSOR(float, means), TENSOR(float, inverses)) {
  local float shared[LANES];
  const int number = get_group_id(0);
  const int first = number * row.count;
  Total sum = start_fold(kSum);
  if (centered) EACH_OF_LANE(i, row) add_to(&sum, AT(x, first + i));
  const float mean = fold_lanes(kSum, sum.value, shared) / row.count;
  Total squares = start_fold(kSum);
  EACH_OF_LANE(i, row) add_to(&squares, (AT(x, first + i) - mean) * (AT(x, first + i) - mean));
  const float inverse = rsqrt(fold_lanes(kSum, squares.value, shared) / row.count + epsilon);

  const Offsets start = locate(&rows, number);
  EACH_OF_LANE(i, row) {
    const Offsets at = locate(&row, i);
    const float scaled = (AT(x, first + i) - mean) * inverse * AT(scale, start.of[0] + at.of[0]);
    AT(y, first + i) = PRESENT(bias) ? scaled + AT(bias, start.of[1] + at.of[1]) : scaled;
  }
  if (get_local_id(0) == 0 && PRESENT(means)) AT(means, number) = mean;
  if (get_local_id(0) == 0 && PRESENT(inverses)) AT(inverses, number) = inverse;
}
