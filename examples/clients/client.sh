#!/usr/bin/env bash
# mycache from redis-cli, on the demo's database.
set -euo pipefail
redis() { redis-cli -p "${REDIS_PORT:-6379}" "$@"; }

# A row is printed as names and values in turn.
redis MYCACHE.GET users 1 FIELDS 1 name | tail -n 1
[[ -n $(redis MYCACHE.GET users 9) ]] || echo "no user 9"
redis MYCACHE.QUERY user_orders 1 | grep -A1 -x item | grep -vx -e item -e -- | paste -sd ' '
redis MYCACHE.MGET users 1 2 | grep -A1 -x name | grep -vx -e name -e -- | paste -sd ' '
redis MYCACHE.GET missing 1 | grep -o '^[A-Z]*'
