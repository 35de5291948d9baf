# shellcheck shell=bash
# Builds the Node package, and tries it as a user would. Needs use_scratch from lib.sh.

npm_install() { npm install --loglevel=error --no-audit --no-fund --ignore-scripts --prefer-offline "$@" >/dev/null; }

# Takes the directory to put the tarball in. Leaves a copy of the source, with its tools, in $TMPDIR/node-source.
build_node_package() {
    command -v npm >/dev/null || need_packages nodejs npm
    mkdir -p "$1" "$TMPDIR/node-source"
    tar -c -C clients/node --exclude=node_modules --exclude=dist . | tar -x -C "$TMPDIR/node-source"
    cp LICENSE* "$TMPDIR/node-source"
    (cd "$TMPDIR/node-source" && npm_install && npm pack --loglevel=error --pack-destination "$1" >"$TMPDIR/pack.log") ||
        fail "$(cat "$TMPDIR/pack.log")"
}

# Takes a directory of programs with a package.json. Copies it to $TMPDIR/project, and installs the tarball there.
make_node_project() {
    # Debian 12's Node can build the package, but not run it.
    node -e 'process.exit(Number(parseInt(process.versions.node) < 20))' 2>/dev/null ||
        fail "Node 20 or later is missing. Install it from https://nodejs.org."
    build_node_package "$TMPDIR/tarball"
    cp -r "$1" "$TMPDIR/project"
    (cd "$TMPDIR/project" && npm_install "$TMPDIR"/tarball/*.tgz)
}
