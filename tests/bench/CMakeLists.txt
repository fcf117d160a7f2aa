# The benchmark compiles these itself, for the machine at hand. The targets are for the linter.
add_executable(bench_peak EXCLUDE_FROM_ALL peak.c)
add_executable(bench_bandwidth EXCLUDE_FROM_ALL bandwidth.c)
