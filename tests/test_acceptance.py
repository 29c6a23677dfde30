import os
import time

from benchmarks.accept import steps
from benchmarks.accept.__main__ import CHECKS, TIMINGS, main

from .helpers import read_json


def test_every_step_passes_on_the_cpu(tmp_path):
    assert main(["--device=cpu", f"--json={tmp_path / 'report.json'}"]) == 0
    rows = read_json(tmp_path / "report.json")["rows"]
    assert {row["step"] for row in rows} == {step.__name__ for step in CHECKS + TIMINGS}
    assert sum(row["what"].startswith("profile") for row in rows) == 1 + 20


def crashes(context):
    yield steps.measure("before", 1, most=2)
    os._exit(3)


def raises(context):
    yield steps.measure("no number", float("nan"), least=0)
    raise RuntimeError("CUDA error")


def test_a_step_that_fails_keeps_its_rows_and_costs_no_other(tmp_path):
    rows = steps.run_steps([crashes, raises], steps.Context("cpu", tmp_path, None), time.monotonic() + 300, 1)
    assert [(row.step, row.what, row.verdict) for row in rows] == [
        ("crashes", "before", "ok"),
        ("crashes", "ended with status 3", "FAILED"),
        ("raises", "no number", "FAILED"),
        ("raises", "RuntimeError: CUDA error", "FAILED"),
    ]


def test_a_step_is_ended_when_the_time_is_up(tmp_path):
    (row,) = steps.run_steps([raises], steps.Context("cpu", tmp_path, None), time.monotonic(), 1)
    assert (row.what, row.verdict) == ("ran out of time", "FAILED")
