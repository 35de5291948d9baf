"""Has the subjects take turns, so that the machine's noise reaches all alike, and prints a table."""

import os
import statistics
import sys
from multiprocessing.managers import BaseManager
from typing import Any

from redis import Redis
from subject import OUTSIDE_WRITES, Site

WARM_UP, TURNS, PAGES_A_TURN = 2000, 30, 100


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


def main() -> None:
    Process.register("Site", Site)
    sites = {subject: start(subject, number) for number, subject in enumerate(sys.argv[1:], 1)}
    for site in sites.values():
        site.browse(WARM_UP)
    misses_before = misses()
    turns = [[site.browse(PAGES_A_TURN) for site in sites.values()] for _ in range(TURNS)]
    missed = misses() - misses_before

    print("| Cache | p50 ms | Mean | p99 | Django's statements | Misses | The module's statements | Stale | 5 s later |")
    for (subject, site), own_turns in zip(sites.items(), zip(*turns, strict=True), strict=True):
        times = [time for turn in own_turns for time in turn[0]]
        counts = [sum(turn[1] for turn in own_turns)]
        counts += [missed, sum(turn[2] for turn in own_turns)] if subject == "mycache" else [0, 0]
        figures = [statistics.median(times), statistics.mean(times), statistics.quantiles(times, n=100)[-1]]
        figures += [count / len(times) for count in counts]
        stale = [f"{count} of {OUTSIDE_WRITES}" for count in site.stale_pages()]
        print("|", " | ".join([subject, *(f"{figure:.2f}" for figure in figures), *stale]), "|")


if __name__ == "__main__":
    main()
