#!/usr/bin/env bash
# pocl.sh COMMAND...: runs a command that sees two OpenCL devices of PoCL, and no others.
# It installs PoCL, the ICD loader and CLBlast if need be.
set -euo pipefail
# shellcheck source=.deps/install.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../.deps/install.sh"

prefix=$(need opencl.conda)
export LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export OCL_ICD_VENDORS=$prefix/etc/OpenCL/vendors
export POCL_DEVICES=${POCL_DEVICES:-cpu cpu} POCL_CACHE_DIR=${POCL_CACHE_DIR:-$BACKPLANE_CACHE/pocl}
exec "$@"
