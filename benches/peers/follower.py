"""The benchmark's peer for eviction: python-mysql-replication deleting each changed row's key.

Usage: follower.py MYSQL_PORT REDIS_PORT
"""

import sys

from pymysqlreplication.binlogstream import BinLogStreamReader
from pymysqlreplication.row_event import UpdateRowsEvent
from redis import Redis


def follow(mysql_port: int, redis_port: int) -> None:
    redis = Redis(host="127.0.0.1", port=redis_port)
    stream = BinLogStreamReader(
        connection_settings={"host": "127.0.0.1", "port": mysql_port, "user": "root"},
        server_id=4242,
        blocking=True,
        resume_stream=True,
        only_events=[UpdateRowsEvent],
    )
    for event in stream:
        ids = (next(iter(row["before_values"].values())) for row in event.rows)
        redis.delete(*(f"aside:{row_id}" for row_id in ids))


if __name__ == "__main__":
    follow(int(sys.argv[1]), int(sys.argv[2]))
