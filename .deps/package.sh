# shellcheck shell=bash
# Making the archive and the wheel, for every Linux with glibc 2.28 or later. Sourced by ./dev.

# make_packages ARCHITECTURE: one build gives both.
make_packages() {
  local architecture=$1 tree=build/package-$1 tools compilers name
  local platform=manylinux_2_28_$architecture
  local options=(BACKPLANE_WERROR=ON BACKPLANE_STATIC_RUNTIME=ON BACKPLANE_CUDA_ARCHITECTURES=)
  options+=(CMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache)
  if [ "$architecture" != "$(uname -m)" ]; then
    options+=(CMAKE_SYSTEM_NAME=Linux "CMAKE_SYSTEM_PROCESSOR=$architecture")
    options+=(CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
    # auditwheel lets only this machine's platforms be named.
    platform=auto
  fi
  tools=$(need package.pip)/bin
  compilers=$(need "toolchain_$architecture.conda")/bin/$architecture-conda-linux-gnu
  # The compiler's own specs would add its folder to every run path.
  local specs
  specs=$("$compilers-gcc" -print-file-name=builtin.specs)
  [ ! -e "$specs" ] || options+=(CMAKE_{EXE,SHARED,MODULE}"_LINKER_FLAGS=-specs=$specs")
  use_build_tools
  mkdir -p dist
  rm -rf "$tree/out" dist/*"$architecture"*

  CC=$compilers-gcc CXX=$compilers-g++ _PYTHON_HOST_PLATFORM=linux-$architecture \
    CMAKE_BUILD_PARALLEL_LEVEL=$(jobs_at_once) "$tools/python" -m pip wheel . --verbose --no-deps \
    --no-build-isolation --wheel-dir "$tree/out" "-Cbuild-dir=$tree" "${options[@]/#/-Ccmake.define.}" >&2
  "$tools/wheel" unpack "$tree"/out/*.whl --dest "$tree/out/unpacked" >&2
  find "$tree/out/unpacked" -name libbackplane-dnnl.so \
    -exec "$tools/python" .deps/drop_private_versions.py {} +
  "$tools/wheel" pack "$tree"/out/unpacked/* --dest-dir "$tree/out" >&2
  "$tools/abi3audit" --strict "$tree"/out/*.whl
  PATH=$tools:$PATH auditwheel repair "$tree"/out/*.whl --only-plat \
    --plat "$platform" --wheel-dir dist
  if [ "$platform" = auto ]; then
    "$tools/wheel" tags --remove --platform-tag "manylinux_2_28_$architecture" \
      dist/*manylinux_2_2[0-8]_"$architecture".whl >&2
  fi

  name=backplane-$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$tree/CMakeCache.txt")-linux-$architecture
  cmake --install "$tree" --prefix "$tree/out/$name" --component Unspecified --strip >/dev/null
  cp NOTICE "$tree/out/$name"
  tar --create --gzip --owner=0 --group=0 --directory "$tree/out" --file "dist/$name.tar.gz" "$name"
}
