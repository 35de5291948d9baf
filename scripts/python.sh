# shellcheck shell=bash disable=SC2154
# Tries the Python package as a user would. Needs $tools and use_scratch from lib.sh.

# Takes the directory to put the wheel and the sdist in.
build_python_package() {
    need_python
    mkdir -p "$TMPDIR/python-source"
    cp -r clients/python/{pyproject.toml,src} LICENSE* "$TMPDIR/python-source"
    "$tools/python/bin/python" -m build --no-isolation --outdir "$1" "$TMPDIR/python-source" >"$TMPDIR/build.log" 2>&1 ||
        fail "$(cat "$TMPDIR/build.log")"
}

# Takes a name, the package's extras as in "[django]" or "", and further requirements.
# Makes the environment $TMPDIR/<name>, which has only those and the wheel.
make_python_project() {
    [[ -d $TMPDIR/wheel ]] || build_python_package "$TMPDIR/wheel"
    local wheel=("$TMPDIR"/wheel/*.whl)
    "${MYCACHE_PYTHON:-python3}" -m venv --without-pip "$TMPDIR/$1"
    pip_in "$1" install --no-compile "${wheel[0]}$2" "${@:3}"
}

# Takes an environment's name, and pip's arguments.
pip_in() {
    "$tools/python/bin/pip" --python "$TMPDIR/$1/bin/python" --quiet --disable-pip-version-check "${@:2}"
}
