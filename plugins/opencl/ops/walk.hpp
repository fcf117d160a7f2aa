// Shapes and strides, and the walks that the kernels take over them.
#pragma once

#include <backplane/plugin.hpp>
#include <span>
#include <vector>

#include "kernels/params.h"

namespace bp_opencl {

namespace bp = backplane::plugin;

/// A number for each axis: an extent, or a stride in elements.
using Dims = std::vector<int64_t>;

/// The kernels index with 32 bits. This refuses the node if the number leaves them too little room.
int narrow(int64_t number);

int64_t product(std::span<const int64_t> extents);

/// Refuses a tensor that is too large to index.
Dims shape_of(bp::Value value);

/// An axis that may count from the end.
size_t axis_of(bp::Value value, int64_t axis);

/// The axes from `begin` up to `end`.
Dims part(const Dims& dims, size_t begin, size_t end = SIZE_MAX);

Dims dense_strides(const Dims& shape);

/// The strides that repeat a dense tensor along the axes that it lacks or has only one of.
Dims broadcast_strides(const Dims& shape, size_t rank);

/// The same for a tensor, which may be absent.
Dims broadcast_strides(bp::Value value, size_t rank);

/// Merges the axes that every tensor crosses evenly, since each axis costs a kernel a division.
Walk make_walk(const Dims& extents, const std::vector<Dims>& strides);

}  // namespace bp_opencl
