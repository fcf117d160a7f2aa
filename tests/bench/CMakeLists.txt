# The benchmark compiles this itself, for the machine at hand. The target is for the linter.
add_executable(bench_peak EXCLUDE_FROM_ALL peak.c)
