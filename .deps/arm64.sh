# shellcheck shell=bash
# Building for Arm64 on another machine, and running under qemu-user. Sourced by ./dev.

# Processors with and without the dot-product extension.
ARM64_CPUS=(neoverse-n1 cortex-a72)
# qemu has a thread of its own, leaks for each that ends, and cannot start one after a fork.
BEYOND_QEMU='one_pool_that_sleeps|check_toy|a_child_runs_its_parents_program'

# need_debian PROGRAM PACKAGE: the only installation that takes root.
need_debian() {
  ! command -v "$1" >/dev/null || return 0
  local apt=(apt-get --quiet=2)
  [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
  echo "Installing $2 with ${apt[0]}" >&2
  { "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "$2"; } >&2 || {
    echo "error: --arm64 needs $1; install Debian's $2" >&2
    return 1
  }
}

# For `need NAME.arm64`, which lists PyPI packages.
create_arm64() {
  local python version
  python=$(need python.conda)/bin/python
  version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  CONDA_SUBDIR=linux-aarch64 create_conda "$1" "python=$version" &&
    "$python" -m pip install "${QUIET[@]}" --upgrade --only-binary=:all: \
      --platform=manylinux{_2_28,2014}_aarch64 --target "$1/lib/python$version/site-packages" "${@:2}"
}

configure_arm64() {
  local python catch2
  need_debian aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
  python=$(need binding.pip)/bin/python
  catch2=$(need catch2_headers.conda)/include
  configure arm64 -DBACKPLANE_PYTHON=ON "-DPython_EXECUTABLE=$python" "-DBACKPLANE_CATCH2_2=$catch2"
}

qemu() {
  local prefix
  prefix=$(need qemu.conda) && echo "$prefix/bin/qemu-execve-aarch64"
}

# emulated COMMAND...: there, Arm64 programs start as others do, also from each other. The kernel is
# told so in a private namespace, which takes Linux 6.7 and no root.
emulated() {
  local elf='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
  local mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
  # shellcheck disable=SC2016 # The inner shell expands them.
  unshare --map-root-user --mount bash -ec 'cd /proc/sys/fs; mount -t binfmt_misc none binfmt_misc
    printf %s "$0" >binfmt_misc/register; cd "$OLDPWD"; exec "$@"' \
    ":arm64:M::$elf:$mask:$(qemu):P" "$@"
}

# The kernels that have instructions of their own on Arm, and whole models.
test_arm64_briefly() {
  local cpu pattern backplane
  build arm64 backplane_cli backplane_cpu backplane_reference
  for cpu in "${ARM64_CPUS[@]}"; do
    backplane=("$(qemu)" -cpu "$cpu" build/arm64/bin/backplane)
    for pattern in MatMul MatMulInteger MatMulNBits QLinearConv RowQuantizedMatMul; do
      "${backplane[@]}" check cpu --filter "$pattern"
    done
    "${backplane[@]}" compare tests/models/tiny/resnet-traced.onnx --device cpu
    "${backplane[@]}" compare tests/models/tiny/bert-sdpa-dynamo.onnx --device cpu --shape input_ids=2x19
  done
}

# test_arm64 [--short | PYTEST_ARG...]
test_arm64() {
  local python cpu
  export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
  configure_arm64
  if [ "${1:-}" = --short ]; then
    test_arm64_briefly
    return
  fi
  build arm64 all
  python=$(need emulated.arm64)/bin/python
  export BACKPLANE_CLI=$PWD/build/arm64/bin/backplane CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++
  for cpu in ${QEMU_CPU:-"${ARM64_CPUS[@]}"}; do
    export QEMU_CPU=$cpu
    if [ $# -eq 0 ]; then
      emulated ctest --test-dir build/arm64 --output-on-failure --parallel "$(nproc)" \
        --exclude-regex "$BEYOND_QEMU"
      # Only the command is emulated here, which spares the exporter and the peer.
      emulated "$(need models.pip)/bin/python" -m pytest -m models tests/models/test_real.py \
        -k test_the_command_matches
    fi
    emulated "$python" -m pytest -o 'pythonpath=tests build/arm64/python' \
      --ignore=tests/plugins/{cuda,opencl} "$@"
  done
}
