# shellcheck shell=bash
# Shared by the scripts here: installs what is missing, and makes a scratch directory that is cleaned up.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH=$PATH:/usr/sbin:$HOME/.cargo/bin
tools=${XDG_CACHE_HOME:-$HOME/.cache}/mycache

fail() {
    echo "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Takes Debian packages. None of those used here starts a server.
need_packages() {
    command -v dpkg-query >/dev/null || fail "This script needs Debian or Ubuntu. Elsewhere, see docs/development.md."
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing Debian packages: ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_build_and_servers() {
    command -v cargo >/dev/null || fail "Rust is missing. Install it from https://rustup.rs."
    need_packages gcc libc6-dev libclang-dev pkg-config zlib1g-dev mariadb-server-core mariadb-client redis-tools procps
}

# Makes $tools/python, with the benchmark's peer and what builds and checks the Python package.
# The Debian packages are what pip needs to compile mysqlclient.
need_python() {
    local wanted
    need_packages python3-venv python3-dev libmariadb-dev gcc libc6-dev pkg-config
    wanted=$(cat benches/peers/requirements.txt clients/python/requirements-dev.txt)
    cmp -s - "$tools/python/requirements.txt" <<<"$wanted" && return
    echo "Installing Python packages into $tools/python"
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check -r /dev/stdin <<<"$wanted"
    echo "$wanted" >"$tools/python/requirements.txt"
}

# Sets module to the path of the module: MYCACHE_MODULE, or else a new build.
need_module() {
    [[ -n ${MYCACHE_MODULE:-} ]] || cargo build --locked --release --quiet
    # shellcheck disable=SC2034
    module=$(realpath "${MYCACHE_MODULE:-${CARGO_TARGET_DIR:-target}/release/libmycache.so}")
}

# Takes a Debian package. It is only unpacked, so that it starts no service.
unpack() {
    echo "Unpacking $1 into $tools/unpacked"
    mkdir -p "$tools/unpacked"
    (cd "$TMPDIR" && { apt-get download -qq "$1" 2>/dev/null || { as_root apt-get update -qq && apt-get download -qq "$1"; }; })
    dpkg-deb --extract "$TMPDIR/$1"_*.deb "$tools/unpacked"
}

# Takes a program and the Debian package that has it.
need_unpacked() {
    PATH=$PATH:$tools/unpacked/usr/bin
    command -v "$1" >/dev/null || unpack "$2"
}

# The tests of logins and of encrypted logs need these.
need_mariadb_plugins() {
    [[ -e /usr/lib/mysql/plugin/auth_ed25519.so || -e $tools/unpacked/usr/lib/mysql/plugin/auth_ed25519.so ]] ||
        unpack mariadb-server
}

# Takes a directory name, a conda-forge package and a program in it.
need_conda() {
    [[ -x $tools/servers/$1/bin/$3 ]] && return
    command -v micromamba >/dev/null || fail "The matrix needs micromamba: https://mamba.readthedocs.io"
    echo "Installing $2 from conda-forge into $tools/servers/$1"
    micromamba create --quiet --yes --prefix "$tools/servers/$1" --override-channels -c conda-forge "$2"
}

# Points TMPDIR at a new directory. On exit, stops this shell's background jobs and removes it.
use_scratch() {
    TMPDIR=$(mktemp -d)
    export TMPDIR
    trap 'jobs -p | xargs -r kill 2>/dev/null; wait; rm -rf "$TMPDIR"' EXIT
    trap 'exit 130' INT TERM
}
