backplane_plugin(ml plugin.cpp
  base/attributes.cpp base/rows.cpp base/scores.cpp
  ops/encoders.cpp ops/ensembles.cpp ops/features.cpp ops/linear.cpp ops/svm.cpp
  trees/ensemble.cpp trees/forest.cpp trees/layout.cpp)
target_include_directories(backplane_ml PRIVATE ..)
precompile_headers(backplane_ml backplane/plugin.hpp)
