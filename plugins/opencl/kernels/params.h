// What the host passes to the kernels. This is both C++ and OpenCL C, and starts the program.
#ifndef BACKPLANE_OPENCL_PARAMS_H
#define BACKPLANE_OPENCL_PARAMS_H

enum { kMostAxes = 8, kMostOperands = 3, kSpatialAxes = 3 };

enum Unary {
  kErf,
  kExp,
  kGelu,
  kGeluTanh,
  kHardSigmoid,
  kHardSwish,
  kLeakyRelu,
  kNeg,
  kRelu,
  kSigmoid,
  kSqrt,
  kTanh
};
enum Binary { kAdd, kSub, kMul, kDiv };
enum Fold { kSum, kMean, kMax };
enum Pooling { kLargest, kAverage, kAverageWithPads };

/// Visits `count` positions in row-major order, in tensors that each have their own strides.
typedef struct {
  int count;
  int rank;  ///< At least 1.
  int extent[kMostAxes];
  int stride[kMostAxes][kMostOperands];
} Walk;

/// The offset of one position in each tensor of a walk.
typedef struct {
  int of[kMostOperands];
} Offsets;

static inline Offsets locate(const Walk* walk, int position) {
  Offsets offsets = {{0, 0, 0}};
  for (int axis = walk->rank - 1; axis >= 0; --axis) {
    const int outer = axis == 0 ? 0 : position / walk->extent[axis];
    const int index = position - (outer * walk->extent[axis]);
    for (int i = 0; i < kMostOperands; ++i) offsets.of[i] += index * walk->stride[axis][i];
    position = outer;
  }
  return offsets;
}

/// How a convolution's or a pool's window slides along one axis.
typedef struct {
  int input;
  int output;
  int taps;
  int stride;
  int dilation;
  int pad_before;
  int pad_after;
} WindowAxis;

/// Tensors with fewer spatial axes have leading ones of size 1.
typedef struct {
  WindowAxis axis[kSpatialAxes];
  int inputs;  ///< These three are products over the axes.
  int outputs;
  int taps;
} Window;

#endif
