// Kernels that slide a window over the planes of a channels-first tensor.

// What a tap can fall on, if not an element.
enum { kInPadding = -1, kPastPadding = -2 };

// The offset in a plane of the element that one tap of one output position reads.
static int tap_offset(const Window* window, int position, int tap) {
  int offset = 0;
  int step = 1;
  int missed = 0;
  for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
    const WindowAxis slide = window->axis[axis];
    const int at = position % slide.output * slide.stride + tap % slide.taps * slide.dilation -
                   slide.pad_before;
    if (at >= slide.input + slide.pad_after) {
      missed = kPastPadding;
    } else if (at < 0 || at >= slide.input) {
      missed = min(missed, (int)kInPadding);
    } else {
      offset += at * step;
    }
    step *= slide.input;
    position /= slide.output;
    tap /= slide.taps;
  }
  return missed < 0 ? missed : offset;
}

// Makes a matrix with a row for each channel and tap, and a column for each of `width` output
// positions from `first` on. The convolution is then a product with the filters.
kernel void unfold(int count, Window window, int first, int width, TENSOR(float, x),
                   TENSOR(float, columns)) {
  const int i = get_global_id(0);
  if (i >= count) return;
  const int row = i / width;
  const int offset = tap_offset(&window, first + i % width, row % window.taps);
  AT(columns, i) = offset < 0 ? 0.0f : AT(x, row / window.taps * window.inputs + offset);
}

// Adds a convolution to `y` directly. Each of the `groups` has `filters` filters of `channels`.
kernel void convolve(int count, Window window, int groups, int filters, int channels,
                     TENSOR(float, x), TENSOR(float, weights), TENSOR(float, y)) {
  const int i = get_global_id(0);
  if (i >= count) return;
  const int plane = i / window.outputs;
  x_offset += plane / filters * channels * window.inputs;
  weights_offset += plane % (groups * filters) * channels * window.taps;
  Total sum = start_fold(kSum);
  for (int tap = 0; tap < window.taps; ++tap) {
    const int offset = tap_offset(&window, i % window.outputs, tap);
    for (int c = 0; c < channels && offset >= 0; ++c) {
      add_to(&sum, AT(x, c * window.inputs + offset) * AT(weights, c * window.taps + tap));
    }
  }
  AT(y, i) += sum.value;
}

kernel void pool(int count, Window window, int op, TENSOR(float, x), TENSOR(float, y)) {
  const int i = get_global_id(0);
  if (i >= count) return;
  x_offset += i / window.outputs * window.inputs;
  const int how = op == kLargest ? kMax : kSum;
  Total result = start_fold(how);
  int counted = 0;
  for (int tap = 0; tap < window.taps; ++tap) {
    const int offset = tap_offset(&window, i % window.outputs, tap);
    if (offset >= 0) fold_into(how, &result, AT(x, offset));
    counted += offset >= 0 || (offset == kInPadding && op == kAverageWithPads);
  }
  AT(y, i) = op == kLargest ? result.value : result.value / counted;
}
