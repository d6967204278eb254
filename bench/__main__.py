"""Runs benchmarks, rewrites their tables in docs/figures.md and redraws the chart.

It exits 1 if a target is missed or a benchmark cannot run.
"""

import argparse
import sys
import time
from pathlib import Path

from bench import approver, chart, doctor_cluster, faults, fleet, join, log, pool
from bench.measure import cache_bytecode
from bench.results import Result, bars_of, with_table
from kubejoin.lab import LabError

PAGE = Path(__file__).parents[1] / "docs/figures.md"
BENCHMARKS = {
    "join": join.run,
    "faults": faults.run,
    "fleet": fleet.run,
    "pool": pool.run,
    "approver": approver.run,
    "doctor_cluster": doctor_cluster.run,
    "log": log.run,
}


def publish(name: str, result: Result) -> None:
    page = with_table(PAGE.read_text("utf-8"), name, result)
    PAGE.write_text(page, "utf-8")
    PAGE.with_suffix(".svg").write_text(chart.draw(bars_of(page)), "utf-8")


def perform(name: str) -> bool:
    print(f"Running {name}", file=sys.stderr)
    started = time.monotonic()
    try:
        result = BENCHMARKS[name]()
    except LabError as problem:
        print(f"{name} failed, so its table stays as it was: {problem}", file=sys.stderr)
        return False
    print(f"{name} took {time.monotonic() - started:.0f} s. {result.markdown()}\n", flush=True)
    publish(name, result)
    return all(row.met for row in result.rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; all by default")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    cache_bytecode()
    met = [perform(name) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
