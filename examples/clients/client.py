"""mycache from redis-py, on the demo's database."""

import json
import os

import redis

# A pool gives each thread its own connection, so one thread's miss holds up no other.
client = redis.Redis(
    port=int(os.environ.get("REDIS_PORT", "6379")), decode_responses=True
)


def name_in(row: str) -> str:
    return str(json.loads(row)["name"])


print(name_in(client.execute_command("MYCACHE.GET", "users", 1, "JSON")))

if client.execute_command("MYCACHE.GET", "users", 9) is None:
    print("no user 9")

lines = json.loads(client.execute_command("MYCACHE.QUERY", "user_orders", 1, "JSON"))
print(*(line["item"] for line in lines))

# By default a pipeline is a MULTI, in which a miss is the error WOULDBLOCK.
pipeline = client.pipeline(transaction=False)
for user in (1, 2):
    pipeline.execute_command("MYCACHE.GET", "users", user, "JSON")
print(*map(name_in, pipeline.execute()))

try:
    client.execute_command("MYCACHE.GET", "missing", 1)
except redis.ResponseError as error:
    print(str(error).split()[0])
