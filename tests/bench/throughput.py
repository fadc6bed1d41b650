"""Statements a second, against PgBouncer with and without a guard."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from . import load, report, shop
from .load import Effort, Sample, Side
from .rig import Rig, Server

PEERS = ["unguarded", "batched", "guarded"]
SHARED = "rowgate, shared pool"
CHARTED_CLIENTS = 16

# Each client turns to another end user after 50 statements.
CHANGE_USER = f"""
\\if :count % 50 = 0
\\set user random(0, {shop.USERS - 1})
SELECT token FROM tokens WHERE id = :user \\gset
\\endif
\\set count :count + 1
"""


@dataclass(frozen=True)
class Case:
    workload: str
    mode: str
    clients: int

    def __str__(self) -> str:
        return f"{self.workload}, {self.mode}, {self.clients}"

    def target(self, peer: str) -> float:
        if (self.workload, self.mode) == ("lookup", "simple") and peer == "guarded":
            return 4
        if (self.workload, self.mode) == ("join", "simple") and peer != "guarded":
            return 2
        return {"guarded": 3, "batched": 1.5, "unguarded": 1}[peer]


def cases(workloads: list[str], modes: list[str], clients: list[int]) -> list[Case]:
    return [Case(*values) for values in product(workloads, modes, clients)]


def sides(rig: Rig, case: Case, rowgate: Server, pgbouncer: Server, user: int) -> dict[str, Side]:
    query, pick = shop.QUERIES[case.workload], shop.PICK_ORDER
    guarded, secured = load.guarded(query, case.mode), rig.dsn(pgbouncer, "shop_secured")
    found = {
        "rowgate": Side(rowgate, rig.dsn(rowgate, "shop", rig.token(user)), f"{pick}{query};"),
        "unguarded": Side(pgbouncer, rig.dsn(pgbouncer, "shop"), f"{pick}{query};"),
        "batched": Side(pgbouncer, secured, pick + load.batched(guarded, case.mode)),
        "guarded": Side(pgbouncer, secured, pick + load.one_by_one(guarded)),
    }
    if case.clients == CHARTED_CLIENTS:
        token = f"SELECT set_config('rowgate.token', {load.text_variable('token', case.mode)}, true)"
        script = CHANGE_USER + pick + load.batched(["BEGIN", token, query, "COMMIT"], case.mode)
        found[SHARED] = Side(rowgate, rig.dsn(rowgate, "shop"), script)
    return found


def measure(rig: Rig, effort: Effort, case: Case, rowgate: Server) -> dict[str, list[Sample]]:
    options = [f"-M{case.mode}", f"-c{case.clients}", f"-j{min(case.clients, 2)}"]
    with rig.pgbouncer("shop", prepared=case.mode == "prepared") as pgbouncer:

        def run(name: str) -> Callable[[int], Sample]:
            def once(number: int) -> Sample:
                user = (number * 337 + case.clients) % shop.USERS
                side = sides(rig, case, rowgate, pgbouncer, user)[name]
                return load.pgbench(rig, side, *options, f"-T{effort.seconds}", user=user, sampling=0.2)

            return once

        warm = sides(rig, case, rowgate, pgbouncer, 0)
        for side in warm.values():
            load.pgbench(rig, side, *options, "-t20")
        return load.interleave(effort.rounds, {name: run(name) for name in warm})


def run(rig: Rig, effort: Effort, chosen: list[Case], publish: bool) -> Iterator[str]:
    shop.create(rig)
    results: dict[Case, dict[str, Sample]] = {}
    with rig.rowgate("shop", shop.POLICY) as rowgate:
        load.pgbench(rig, Side(rowgate, rig.dsn(rowgate, "shop", rig.token(0)), shop.CHECKED_LOOKUP), "-t20")
        yield "Statements a second, and rowgate's rate as a multiple of each PgBouncer side's:"
        yield ""
        yield from report.header(
            "Query, mode, clients", "rowgate", *map(str.capitalize, PEERS), "Shared pool"
        )
        for case in chosen:
            samples = measure(rig, effort, case, rowgate)
            medians = results[case] = {name: load.median(rounds) for name, rounds in samples.items()}
            cells = [f"{medians['rowgate'].per_second:,.0f}"]
            for peer in PEERS:
                pairs = zip(samples["rowgate"], samples[peer], strict=True)
                ratio = statistics.median(ours.per_second / theirs.per_second for ours, theirs in pairs)
                figure = f"{medians[peer].per_second:,.0f}: {ratio:.2f}x"
                cells.append(report.judged(figure, ratio >= case.target(peer)))
            yield report.row(case, *cells, f"{medians[SHARED].per_second:,.0f}" if SHARED in medians else "")

    yield ""
    yield "Median and 99th percentile latency in ms, and the proxy's CPU for each statement:"
    yield ""
    yield from report.header("Query, mode, clients", "rowgate", *map(str.capitalize, PEERS))
    for case, medians in results.items():
        chosen_sides = (medians[name] for name in ["rowgate", *PEERS])
        yield report.row(case, *(f"{s.p50_ms:.2f} / {s.p99_ms:.2f}, {s.cpu_us:.0f} µs" for s in chosen_sides))

    labels = {"rowgate": "rowgate, guarded"} | {peer: f"PgBouncer, {peer}" for peer in PEERS}
    groups = {
        f"{case.workload}, {case.mode}": {label: medians[name].per_second for name, label in labels.items()}
        for case, medians in results.items()
        if case.clients == CHARTED_CLIENTS
    }
    if publish and groups:
        report.publish_chart(f"Statements a second, {CHARTED_CLIENTS} clients over mTLS", groups)
        yield ""
        yield "![Statements a second through rowgate and PgBouncer](performance.svg)"
