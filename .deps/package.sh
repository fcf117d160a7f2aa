# shellcheck shell=bash
# Making the archive and the wheel. Sourced by ./dev, after it has built the release tree.

make_archive() {
  local name stage
  name=backplane-$(build/release/bin/backplane --version | grep -oE '[0-9]+(\.[0-9]+)+')-linux-$(uname -m)
  stage=build/package/$name
  rm -rf build/package
  cmake --install build/release --prefix "$stage" --strip >/dev/null
  tar --create --gzip --owner=0 --group=0 --directory build/package --file "dist/$name.tar.gz" "$name"
}

# The wheel is for the python3 on PATH, or for ./dev's own if that one cannot build extensions.
make_wheel() {
  local python=python3
  local usable='import sys, sysconfig, os, pip
sys.exit(sys.version_info < (3, 10) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
  "$python" -c "$usable" 2>/dev/null || python=$(need python.conda)/bin/python
  # With the release preset's compilers and flags, ccache already has nearly everything.
  CC=${CC:-cc} CXX=${CXX:-c++} "$python" -m pip wheel --quiet --no-deps --wheel-dir dist . -Cbuild-dir=build/wheel \
    -Ccmake.define.BACKPLANE_WERROR=ON -Ccmake.define.CMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER=ccache
}
