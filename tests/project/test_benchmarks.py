"""A peer that fails costs only its own figure, and the manual's table is the benchmark's."""

from pathlib import Path

import numpy as np

from benchmarks import __main__ as benchmark
from benchmarks import nvidia_peers, table, timing
from benchmarks.families import rows_by_heading
from benchmarks.row import Row


def test_a_peer_that_fails_leaves_the_others(monkeypatch, capsys):
    monkeypatch.setattr(timing, "BATCH_SECONDS", 0)
    monkeypatch.setitem(nvidia_peers.NAMES, "os", "apart")
    peers = {"os": divmod, "math": divmod, "no_such_peer": divmod, "jax": lambda _, x: x + 1}
    row = Row("add", lambda: [np.zeros(3, np.float32)], lambda x: x + 1, peers)
    result = benchmark.measure(row, rate=1e9, alone=False)
    assert result["seconds"]["jnp"] > 0 and result["seconds"]["jax"] > 0
    line = table.table_line(result)
    assert "no_such_peer absent" in line and "apart failed; math failed" in line
    assert "math failed on 'add': TypeError" in capsys.readouterr().err


def test_a_run_rewrites_only_its_own_rows_of_the_manuals_table():
    page = (Path(__file__).parents[2] / "docs/speed-table.md").read_text()
    names = {heading: [x.name for x in rows] for heading, rows in rows_by_heading(1).items()}
    assert table.updated(page, [], names) == page
    result = {"name": "standard view", "floor": 1e-4, "seconds": {"cuda": 2e-4}}
    lines = set(table.updated(page, [result], names).splitlines()) - set(page.splitlines())
    assert lines == {"| standard view | 100 | 200 (2.00) |  |  |"}
