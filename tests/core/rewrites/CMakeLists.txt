backplane_test(rewrites INTERNAL ../ops/notation.cpp listing.cpp tidy_test.cpp raise_test.cpp
  growth_test.cpp)
