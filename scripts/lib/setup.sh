# What the project's scripts share: the lists of packages, installing them, and configuring a build.
# shellcheck shell=bash disable=SC2034  # the variables are for the scripts that source this file

REQUIRED_LIBRARIES=(libcsv-dev libexif-dev libjansson-dev libjpeg-dev libpcre2-dev libspng-dev
    libutf8proc-dev libxxhash-dev zlib1g-dev)
BUILD_PACKAGES=(gcc libc6-dev ninja-build pkg-config libdnnl-dev "${REQUIRED_LIBRARIES[@]}")
TEST_PACKAGES=(libcriterion-dev libdlpack-dev)
# Large, so scripts/test skips the tests of teams without them. CI installs them.
MPI_PACKAGES=(libopenmpi-dev openmpi-bin)
CLANG_PACKAGES=(clang libclang-rt-dev llvm libomp-dev)
# Other versions format and warn differently. clang-tidy reads omp.h.
LLVM_VERSION=14
LINT_PACKAGES=(git jq shellcheck "clang-format-$LLVM_VERSION" "clang-tidy-$LLVM_VERSION"
    "libomp-$LLVM_VERSION-dev")

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/neap

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

# Prints the comment that opens the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        printf '%s\n' "$output" >&2
        return 1
    }
}

is_installed() {
    dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# Installs those of the named Debian packages that are missing. Only then does it need root.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        say "There is no apt-get here, so assuming the equivalents of: $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            die "there is no sudo here; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    # One broken source fails the update, though the others may well have all that we need.
    quietly "${as_root[@]}" apt-get update || true
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends "${missing[@]}" ||
        die "could not install ${missing[*]}"
}

# need_environment NAME REQUIREMENT... keeps a Python environment with those packages in $CACHE/NAME.
need_environment() {
    local folder=$CACHE/$1
    shift
    if [[ -x $folder/bin/python && $(cat "$folder/requirements" 2>/dev/null) == "$*" ]]; then
        return
    fi
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv ca-certificates
    say "Installing $* into $folder"
    python3 -m venv "$folder"
    quietly "$folder/bin/python" -m pip install --no-cache-dir --no-compile "$@" ||
        die "could not install $*"
    echo "$*" >"$folder/requirements"
}

# Sets NEAP_PYTHON, unless the user has, to a Python with PyTorch and the tools that check ours.
need_python() {
    if [[ -z ${NEAP_PYTHON:-} ]]; then
        need_environment python torch numpy safetensors transformers peft trl gguf pytest \
            pillow tensorboard 'ruff==0.17.*' 'mypy==2.5.*'
        export NEAP_PYTHON=$CACHE/python/bin/python
        # pip left the compiling to Python, which does it only for the few modules that we import.
        unset PYTHONDONTWRITEBYTECODE
    fi
}

meson_is_recent() {
    local version
    version=$(meson --version 2>/dev/null) && printf '%s\n' "$1" "$version" | sort -V -C
}

# Where the distribution's meson is too old, as on Ubuntu 22.04, puts a newer one first on PATH.
need_meson() {
    local oldest
    oldest=$(sed -n "s/.*meson_version: '>=\(.*\)'.*/\1/p" "$ROOT/meson.build")
    command -v meson >/dev/null || need_packages meson
    if ! meson_is_recent "$oldest"; then
        need_environment meson "meson>=$oldest"
        PATH=$CACHE/meson/bin:$PATH
    fi
}

need_build_tools() {
    need_packages "${BUILD_PACKAGES[@]}"
    need_meson
}

# configure FOLDER [MESON_OPTION...] sets up a build for the CPU, or changes the options of one.
configure() {
    local folder=$1 again=()
    shift
    [[ ! -f $folder/build.ninja ]] || again=(--reconfigure)
    quietly meson setup "${again[@]}" "$folder" "$ROOT" -Donednn=enabled -Dcuda=disabled "$@"
}

# copy_sources FOLDER copies there every file of the checkout that git does not ignore.
copy_sources() {
    mkdir -p "$1"
    git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
        tar --create -C "$ROOT" --null --files-from=- --ignore-failed-read | tar --extract -C "$1"
}

# build_with_clang FOLDER TARGET builds that alone, and leaves the options of a folder that exists.
build_with_clang() {
    need_build_tools
    need_packages "${CLANG_PACKAGES[@]}"
    [[ -f $1/build.ninja ]] || CC=clang configure "$1" -Dtests=disabled
    quietly ninja -C "$1" "$2"
}

# run_each KIND NAME... calls each function KIND_NAME in a shell of its own, which stops at its first
# error. It goes on to the next, so that one run shows all that is wrong, and fails at the end.
run_each() {
    local kind=$1 name start failures=()
    shift
    for name; do
        declare -F "${kind}_$name" >/dev/null || die "there is no $kind '$name'; try --help"
    done
    for name; do
        say "Running $kind $name"
        start=$SECONDS
        # Testing the subshell's status directly would switch off -e inside it.
        set +e
        (set -e && "${kind}_$name")
        # shellcheck disable=SC2181
        (($? == 0)) || failures+=("$name")
        set -e
        say "The $kind $name took $((SECONDS - start)) s"
    done
    ((${#failures[@]} == 0)) || die "failed: ${failures[*]}"
}
