# Shared by the scripts in tools/ and by .ci/run. They run from the root of the checkout.

BUILD_PACKAGES=(g++ meson ninja-build pkg-config libabsl-dev libboost-dev libcli11-dev
  libfmt-dev nlohmann-json3-dev python3)
TEST_PACKAGES=("${BUILD_PACKAGES[@]}" cmake libbenchmark-dev libgmock-dev libgtest-dev python3-dev
  python3-venv)

say() { echo "${0##*/}: $*" >&2; }

# usage ARGUMENT: prints the comment at the top of the script, and exits.
usage() {
  sed -n '2,/^[^#]/s/^# //p' "tools/${0##*/}"
  [[ $1 == -h || $1 == --help ]] || exit 2
  exit
}

# read_quick ARGUMENT...: sets QUICK, for a script that takes no other option.
read_quick() {
  export QUICK=
  if [[ $* == --quick ]]; then QUICK=1; elif (($#)); then usage "$1"; fi
}

# Installs those of the given Debian packages that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "no apt-get here, so assuming that your equivalents of these are installed: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *" installed" ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    say "there is no sudo here, so run this as root first: apt-get install ${missing[*]}"
    return 1
  fi
  say "installing with apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    return 1
  }
}

# configure FOLDER [OPTION...]: sets up a build folder, or updates it.
configure() {
  local again=() option seen=$1/meson-private/machine-file machine=
  for option; do [[ $option != *.ini ]] || machine=$option; done
  # Meson keeps the compiler and the flags that a folder was first given, as by tools/try.
  [[ -z $machine ]] || cmp -s "$machine" "$seen" || rm -rf "$1"/{build.ninja,meson-private,wheel}
  [[ ! -f $1/build.ninja ]] || again=(--reconfigure)
  quietly meson setup "${again[@]}" "$@"
  [[ -z $machine ]] || cp "$machine" "$seen"
}
