"""Has the subjects take turns, so that the machine's noise reaches all alike, and prints a table."""

import os
import statistics
import sys
import time
from multiprocessing.managers import BaseManager
from typing import Any

import MySQLdb
from redis import Redis

from subject import OUTSIDE_WRITES, Site, questions

WARM_UP, TURNS, PAGES_A_TURN = 2000, 30, 100
IDLE_SECONDS = 5


class Process(BaseManager):
    pass


def start(subject: str, number: int) -> Any:
    os.environ.update(SUBJECT=subject, REDIS_DATABASE=str(number))
    process: Any = Process()
    process.start()
    return process.Site()


def misses() -> int:
    status = Redis.from_url(os.environ["REDIS_URL"], protocol=2).execute_command("MYCACHE.STATUS")
    return int(status[status.index(b"misses") + 1])


def idle_statements() -> float:
    cursor = MySQLdb.connect(unix_socket=os.environ["MYSQL_SOCKET"], user="root").cursor()
    before = questions(cursor, "GLOBAL")
    time.sleep(IDLE_SECONDS)
    return (questions(cursor, "GLOBAL") - before - 1) / IDLE_SECONDS


def main() -> None:
    Process.register("Site", Site)
    sites = {subject: start(subject, number) for number, subject in enumerate(sys.argv[1:], 1)}
    for site in sites.values():
        site.browse(WARM_UP)
    misses_before = misses()
    turns = [[site.browse(PAGES_A_TURN) for site in sites.values()] for _ in range(TURNS)]
    missed = misses() - misses_before

    print("| Cache | p50 ms | Mean | p99 | Statements | Django's | The module's | Misses | Stale at once | 5 s later |")
    for (subject, site), own_turns in zip(sites.items(), zip(*turns, strict=True), strict=True):
        times = [page for turn in own_turns for page in turn[0]]
        by_django = sum(turn[1] for turn in own_turns)
        # The module also probes MySQL during the turns of the others, which is no cost of theirs.
        by_module, own_misses = (sum(turn[2] for turn in own_turns), missed) if subject == "mycache" else (0, 0)
        figures = [statistics.median(times), statistics.mean(times), statistics.quantiles(times, n=100)[-1]]
        figures += [count / len(times) for count in [by_django + by_module, by_django, by_module, own_misses]]
        stale = [f"{count} of {OUTSIDE_WRITES}" for count in site.stale_pages()]
        print("|", " | ".join([subject, *(f"{figure:.2f}" for figure in figures), *stale]), "|")
    print(f"The idle module sends {idle_statements():.1f} statements a second.")


if __name__ == "__main__":
    main()
