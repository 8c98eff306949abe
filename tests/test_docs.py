"""The Python examples in the README and the manual run."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxops

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code):
    exec(code, {"jax": jax, "jnp": jnp, "jaxops": jaxops})


def test_the_table_of_scalar_ops_is_complete():
    table = (ROOT / "docs/scalar.md").read_text()
    assert [name for name in jaxops.scalar.__all__ if not re.search(rf"`{name}[`(]", table)] == []
