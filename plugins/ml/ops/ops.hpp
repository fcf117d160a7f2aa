// The families of ops. Each op is a kernel class with its shape rule.
#pragma once

#include "ml/base/rows.hpp"

namespace ml {

/// What ArrayFeatureExtractor moves, and so all that the device holds.
constexpr bp::DTypes kMovable =
    kNumbers | bp::DTypes{DType::f16, DType::i8, DType::u8, DType::i16, DType::boolean};

/// A custom op has one set of dtypes for all its operands, so `Kernel::infer` checks the rest.
template <class Kernel>
void declare(bp::Plugin& plugin, const char* op, bp::DTypes dtypes = kNumbers) {
  plugin.op<Kernel>(op, dtypes).domain("ai.onnx.ml").infer(Kernel::infer);
}

void declare_encoders(bp::Plugin& plugin);
void declare_ensembles(bp::Plugin& plugin);
void declare_features(bp::Plugin& plugin);
void declare_linear(bp::Plugin& plugin);
void declare_svm(bp::Plugin& plugin);

}  // namespace ml
