// Shapes and walks, narrowed to the integers that the kernels index with.
#pragma once

#include <backplane/kit/strided.hpp>

#include "kernels/params.h"

namespace bp_opencl {

namespace bp = backplane::plugin;
using bp::broadcast_strides, bp::dense_strides, bp::from_front, bp::product, bp::Shape;

/// The kernels index with 32 bits. This refuses the node if the number leaves them too little room.
int narrow(int64_t number);

/// Refuses a tensor that is too large to index.
Shape narrow_shape(bp::Value value);

/// bp::Walk in the form that a kernel takes.
Walk make_walk(const Shape& extents, const std::vector<Shape>& strides);

}  // namespace bp_opencl
