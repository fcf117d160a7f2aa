# shellcheck shell=bash
# Installs the pinned dependency sets of this folder into the cache, without root. Sourced by ./dev.
# NAME.conda lists conda-forge packages and NAME.pip lists PyPI packages. A set's folder is named
# after the hash of its list, so changing a pin makes a new one and never damages the old.
# A .pip list that starts with "+ OTHER" shares that set's packages instead of installing them again.
# In a .pip list, @DEPS@ stands for this folder. A line that starts with "x86_64: " is only for such
# a machine.

DEPS_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export BACKPLANE_CACHE=${BACKPLANE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/backplane}

# Installers show their progress on a terminal, and say nothing in a log.
if [ -t 2 ]; then QUIET=(); else QUIET=(--quiet); fi

# Prints the lines of a list that are not comments, following "-r OTHER". "+ OTHER" becomes "+" and
# that set's folder.
listed() {
  local line
  while IFS= read -r line; do
    case $line in
      '#'* | '') ;;
      '-r '*) listed "$DEPS_DIR/${line#-r }" ;;
      '+ '*) printf '+%s\n' "$(folder_of "${line#+ }")" ;;
      'x86_64: '*) [ "$(uname -m)" != x86_64 ] || printf '%s\n' "${line#*: }" ;;
      *) printf '%s\n' "$line" ;;
    esac
  done <"$1"
}

folder_of() {
  echo "$BACKPLANE_CACHE/deps/${1%.*}-$(listed "$DEPS_DIR/$1" | sha256sum | cut -c1-8)"
}

create_with_rattler() {
  local site=$BACKPLANE_CACHE/rattler
  if ! python3 -m pip --version >/dev/null 2>&1; then
    echo "error: ./dev needs micromamba, mamba, conda, or python3 with pip" >&2
    return 1
  fi
  [ -d "$site/rattler" ] || python3 -m pip install --quiet --target "$site" py-rattler
  PYTHONPATH=$site python3 "$DEPS_DIR/rattler_create.py" "$@"
}

create_conda() {
  local prefix=$1 tool
  shift
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      "$tool" create "${QUIET[@]}" --yes --prefix "$prefix" --override-channels -c conda-forge "$@"
      return
    fi
  done
  create_with_rattler "$prefix" "$@"
}

create_pip() {
  local prefix=$1 python site
  shift
  python=$(need python.conda)/bin/python
  "$python" -m venv "$prefix" || return
  if [[ $1 == +* ]]; then
    site=$("$prefix/bin/python" -c 'import site; print(site.getsitepackages()[0])')
    echo "import site; site.addsitedir(r'''${1#+}${site#"$prefix"}''')" >"$site/shared.pth"
    shift
  fi
  "$prefix/bin/python" -m pip install "${QUIET[@]}" --no-compile "${@//@DEPS@/$DEPS_DIR}"
}

# Installs one list if it is not there yet, and prints its folder.
need() {
  local packages prefix shared
  shared=$(sed -n 's/^+ //p' "$DEPS_DIR/$1")
  [ -z "$shared" ] || need "$shared" >/dev/null || return
  mapfile -t packages < <(listed "$DEPS_DIR/$1")
  prefix=$(folder_of "$1")
  if [ ! -e "$prefix/.complete" ]; then
    mkdir -p "$BACKPLANE_CACHE/deps"
    (
      flock 9
      [ ! -e "$prefix/.complete" ] || exit 0
      echo "Installing $1 into $prefix"
      rm -rf "$prefix"
      "create_${1#*.}" "$prefix" "${packages[@]}" && touch "$prefix/.complete"
    ) 9>"$prefix.lock" >&2 || return 1
  fi
  echo "$prefix"
}
