"""Draws the results of `python -m benchmarks --json` as multiples of the floor."""

import argparse
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import FormatStrFormatter

LABELS = {
    "cuda": "jaxops",
    "jnp": "jaxops's jnp backend",
    "jax": "plain JAX",
    "cvcuda": "CV-CUDA",
    "dali": "DALI",
}
MARKERS = "osD^vPX*h<>"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("output", type=Path, help="a picture, such as speed.png")
    parser.add_argument("--rows", default="", help="draw the rows that match this regex")
    options = parser.parse_args()
    report = json.loads(options.results.read_text())
    rows = [row for row in report["rows"] if re.search(options.rows, row["name"])]
    if not rows:
        parser.error(f"no row matches {options.rows!r}")

    figure, axes = plt.subplots(figsize=(10, 1.4 + 0.27 * len(rows)), layout="constrained")
    contenders = dict.fromkeys(name for row in rows for name in row["seconds"])
    for name, marker in zip(contenders, MARKERS, strict=False):
        timed = {i: row for i, row in enumerate(rows) if row["seconds"].get(name)}
        multiples = [row["seconds"][name] / row["floor"] for row in timed.values()]
        label, layer = LABELS.get(name, name), 2 + (name == "cuda")
        axes.scatter(multiples, list(timed), marker=marker, label=label, zorder=layer)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows], fontsize=9)
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(f"time over the floor, on {report['device']}")
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g×"))
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=min(len(contenders), 8), fontsize=9)
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()
