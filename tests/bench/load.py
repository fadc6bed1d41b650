"""Running pgbench, and the ways in which a client can send one query."""

import re
import statistics
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .rig import AGENT, Rig, Server, output

Result = TypeVar("Result")


@dataclass(frozen=True)
class Effort:
    seconds: int
    rounds: int
    rows: int


@dataclass(frozen=True)
class Sample:
    per_second: float
    p50_ms: float
    p99_ms: float
    cpu_us: float


@dataclass(frozen=True)
class Side:
    """One way to get a query's answer. `script` may use the variable `user`."""

    server: Server
    dsn: str
    script: str


def pgbench(rig: Rig, side: Side, *options: str, user: int = 0, sampling: float = 1) -> Sample:
    with tempfile.TemporaryDirectory(dir=rig.root) as folder:
        Path(folder, "script").write_text(side.script)
        options += ("-n", "-fscript", f"-Duser={user}", "-Dcount=0", "--log", f"--sampling-rate={sampling}")
        cpu_before = side.server.cpu_seconds()
        report = output(rig.bin / "pgbench", *options, side.dsn, cwd=folder)
        cpu = side.server.cpu_seconds() - cpu_before
        logs = (log.read_text().splitlines() for log in Path(folder).glob("pgbench_log*"))
        latencies = sorted(int(line.split()[2]) / 1000 for log in logs for line in log)
    per_second = float(re.findall(r"tps = ([\d.]+)", report)[0])
    count = int(re.findall(r"actually processed: (\d+)", report)[0])
    return Sample(
        per_second, statistics.median(latencies), latencies[len(latencies) * 99 // 100], cpu / count * 1e6
    )


def interleave(rounds: int, runs: Mapping[str, Callable[[int], Result]]) -> dict[str, list[Result]]:
    """Runs each once a round, starting with another each time, so that drift falls on all alike."""
    results: dict[str, list[Result]] = {name: [] for name in runs}
    names = list(runs)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(runs[name](number))
    return results


def compare(rig: Rig, sides: Mapping[str, Side], rounds: int, *options: str, user: int) -> dict[str, Sample]:
    """Each side's medians over interleaved rounds."""

    def run(side: Side) -> Callable[[int], Sample]:
        return lambda _: pgbench(rig, side, *options, user=user)

    results = interleave(rounds, {name: run(side) for name, side in sides.items()})
    return {name: median(samples) for name, samples in results.items()}


def median(samples: Iterable[Sample]) -> Sample:
    columns = zip(*(vars(sample).values() for sample in samples), strict=True)
    return Sample(*map(statistics.median, columns))


def text_variable(name: str, mode: str) -> str:
    """pgbench pastes a variable's value into a simple query, and binds it otherwise."""
    return f"':{name}'" if mode == "simple" else f":{name}"


def guarded(query: str, mode: str) -> list[str]:
    """What a client sends when it relies on row security."""
    identity = f"SELECT set_config('app.end_user', {text_variable('user', mode)}, true)"
    return ["BEGIN READ ONLY", identity, query, "COMMIT"]


def one_by_one(statements: list[str]) -> str:
    return "".join(f"{statement};\n" for statement in statements)


def batched(statements: list[str], mode: str) -> str:
    if mode == "simple":
        return " \\; ".join(statements) + ";\n"
    return f"\\startpipeline\n{one_by_one(statements)}\\endpipeline\n"


def policy(source: str, tables: Mapping[str, str]) -> str:
    """Grants the tables, each with its rule in TOML, to the one agent."""
    grants = "".join(f'[roles.main.tables."public.{name}"]\n{rule}\n' for name, rule in tables.items())
    return f"""
[agents.{AGENT}]
roles = ["main"]
tier = "standard"
end_user = {{ token = "app" }}

[roles.main]
source = "{source}"
limits.rows = 10_000_000
{grants}"""


def row_security(tables: Mapping[str, str]) -> str:
    return "".join(
        f"ALTER TABLE {name} ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON {name} USING ({condition});"
        for name, condition in tables.items()
    )
