# shellcheck shell=bash
# A throwaway MySQL or MariaDB, and a Redis with the module. Needs use_scratch from lib.sh.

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

# Takes the server program, and any further options for it. Sets mysql_port.
start_mysql() {
    local server=(--no-defaults --datadir="$TMPDIR/data" --user="$(id -un)")
    if [[ $("$1" --version) == *MariaDB* ]]; then
        server+=(--innodb-log-file-size=16M)
        mariadb-install-db "${server[@]}" --auth-root-authentication-method=normal --skip-test-db >"$TMPDIR/mysql.log" 2>&1
        server+=(--binlog-format=ROW)
    else
        server+=(--innodb-redo-log-capacity=32M --mysqlx=OFF)
        "$1" "${server[@]}" --initialize-insecure >"$TMPDIR/mysql.log" 2>&1
    fi
    mysql_port=$(free_port)
    "$1" "${server[@]}" --bind-address=127.0.0.1 --port="$mysql_port" --socket="$TMPDIR/mysql.sock" \
        --skip-name-resolve --log-bin=binlog "${@:2}" >>"$TMPDIR/mysql.log" 2>&1 &
    await sql -e 'DO 0'
    # Root has no password, so it may use only the socket in the private directory.
    sql -N -e "SELECT CONCAT('DROP USER root@', QUOTE(Host), ';') FROM mysql.user WHERE User = 'root' AND Host <> 'localhost'" | sql
}

# Lets CONVERT_TZ take the names of some zones. Only the INSERTs are kept, as MySQL cannot run the rest.
load_time_zones() {
    local zone
    for zone in UTC Africa/Nairobi America/{Chicago,Los_Angeles,New_York,Sao_Paulo} Asia/{Bangkok,Kathmandu} \
        Australia/Melbourne Europe/{London,Paris}; do
        mariadb-tzinfo-to-sql "/usr/share/zoneinfo/$zone" "$zone" | sed -n '/^INSERT INTO time_zone /,/^UNLOCK/p'
    done | sql mysql
}

# Takes the server program, the path of the module, and further lines of redis.conf. Sets redis_port.
start_redis() {
    redis_port=$(free_port)
    printf '%s\n' "bind 127.0.0.1" "port $redis_port" "dir \"$TMPDIR\"" 'save ""' "loadmodule \"$2\"" "${@:3}" >"$TMPDIR/redis.conf"
    # Debian's redis-tools holds the server as redis-check-rdb, and the program acts on the name it is run by.
    (exec -a redis-server "$1" "$TMPDIR/redis.conf") >"$TMPDIR/redis.log" 2>&1 &
    await redis -e PING
}

# Starts Debian's servers with the demo's database. Takes the path of the module, and any further options for MariaDB.
start_servers() {
    start_mysql mariadbd "${@:2}"
    sql <examples/shop.sql
    start_redis redis-check-rdb "$1" "mycache.url mysql://mycache:demo@127.0.0.1:$mysql_port/shop" \
        "mycache.catalog \"$PWD/examples/catalog.toml\""
}
