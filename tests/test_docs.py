import re

import pytest

import logreg_jax as lj
from tests.support import REPOSITORY_ROOT

PAGES = {
    page.name: page.read_text("utf-8")
    for page in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
}
EXAMPLES = {name: code for name, text in PAGES.items() if (code := re.findall(r"```python\n(.*?)```", text, re.DOTALL))}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run_without_errors_or_warnings(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[page]), {})


def test_every_public_name_is_in_the_manual():
    assert [name for name in lj.__all__ if f"`{name}`" not in PAGES["api.md"]] == ["__version__"]
