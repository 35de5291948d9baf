# shellcheck shell=bash
# A throwaway MariaDB with the demo's database, and a Redis with the module. Needs use_scratch from lib.sh.

free_port() {
    local port
    while port=$((20000 + RANDOM % 10000)); (: </dev/tcp/127.0.0.1/$port) 2>/dev/null; do :; done
    echo "$port"
}

await() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "Gave up waiting for: $*"$'\n'"$(tail -n 20 "$TMPDIR"/*.log)"
        sleep 0.1
    done
}

sql() { mariadb --no-defaults --socket "$TMPDIR/mysql.sock" --user root "$@"; }
redis() { redis-cli -h 127.0.0.1 -p "$redis_port" "$@"; }

# Takes the path of the module, and any further options for MariaDB.
start_servers() {
    local server mysql_port
    server=(--no-defaults --datadir="$TMPDIR/data" --user="$(id -un)" --innodb-log-file-size=16M)
    mariadb-install-db "${server[@]}" --auth-root-authentication-method=normal --skip-test-db >"$TMPDIR/mysql.log" 2>&1
    mysql_port=$(free_port)
    mariadbd "${server[@]}" --bind-address=127.0.0.1 --port="$mysql_port" --socket="$TMPDIR/mysql.sock" \
        --skip-name-resolve --log-bin=binlog --binlog-format=ROW "${@:2}" >>"$TMPDIR/mysql.log" 2>&1 &
    await sql -e 'DO 0'
    # Root has no password, so it may use only the socket in the private directory.
    sql -e "DELETE FROM mysql.global_priv WHERE User = 'root' AND Host <> 'localhost'; FLUSH PRIVILEGES"
    sql <examples/shop.sql

    redis_port=$(free_port)
    cat >"$TMPDIR/redis.conf" <<CONFIG
bind 127.0.0.1
port $redis_port
dir "$TMPDIR"
save ""
loadmodule "$1"
mycache.url mysql://mycache:demo@127.0.0.1:$mysql_port/shop
mycache.catalog "$PWD/examples/catalog.toml"
CONFIG
    # Debian's redis-tools holds the server under another name, and the program acts on the name it is run by.
    (exec -a redis-server redis-check-rdb "$TMPDIR/redis.conf") >"$TMPDIR/redis.log" 2>&1 &
    await redis -e PING
}
