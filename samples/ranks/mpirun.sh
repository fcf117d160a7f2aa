#!/usr/bin/env bash
# mpirun.sh COUNT COMMAND...: starts that many ranks on this machine, installing Open MPI if need be.
# mpirun listens on every interface whatever it is told, so it gets a network of its own that has
# only loopback. Exits 77 where the system does not allow that.
set -euo pipefail
# shellcheck source=.deps/install.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../.deps/install.sh"

if ! unshare --map-root-user --net true; then
  echo "error: this system allows no private network; start the ranks with your own mpirun" >&2
  exit 77
fi
PATH=$(need mpi.conda)/bin:$PATH
python=$(need python.conda)/bin/python
# Does what `ip link set lo up` does, since not every machine has that tool.
with_loopback='
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])'
session=$(mktemp -d)
trap 'rm -rf "$session"' EXIT
unshare --map-root-user --net "$python" -c "$with_loopback" \
  mpirun -n "$1" --host "localhost:$1" --bind-to none --allow-run-as-root \
  --mca plm isolated --mca orte_tmpdir_base "$session" "${@:2}"
