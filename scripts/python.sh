# shellcheck shell=bash
# Tries the Python package as a user would. Needs use_scratch from lib.sh.

# Takes the directory to put the wheel and the sdist in.
build_python_package() {
    need_python
    "$tools/python/bin/python" -m build --no-isolation --outdir "$1" clients/python >"$TMPDIR/build.log" 2>&1 ||
        fail "$(cat "$TMPDIR/build.log")"
}

# Takes a name, the package's extras as in "[django]" or "", and further requirements.
# Makes the environment $TMPDIR/<name>, which has only those and the wheel.
make_python_project() {
    [[ -d $TMPDIR/wheel ]] || build_python_package "$TMPDIR/wheel"
    local wheel=("$TMPDIR"/wheel/*.whl)
    "${MYCACHE_PYTHON:-python3}" -m venv --without-pip "$TMPDIR/$1"
    "$tools/python/bin/pip" --python "$TMPDIR/$1/bin/python" install --quiet --disable-pip-version-check --no-compile \
        "${wheel[0]}$2" "${@:3}"
}
