import ast
import dataclasses
import enum
import inspect
import runpy
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

import logreg_jax as lj

generator = SimpleNamespace(**runpy.run_path(str(Path(lj.__file__).parents[1] / "docs" / "generate_api.py")))
OBJECTS = generator.collect_public_objects()
CALLABLE_NAMES = [name for name, value in OBJECTS.items() if callable(value)]


def get_documented_names(section):
    return sorted(name.lstrip("*") for names, _ in generator.parse_entries(section) for name in names)


def get_required_sections(name):
    value, is_method = OBJECTS[name], isinstance(OBJECTS.get(name.rpartition(".")[0]), type)
    required = set() if is_method else {"Examples"}
    if isinstance(value, type):
        return required
    (function,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    if ast.unparse(function.returns) != "None":
        required.add("Returns")
    if any(isinstance(node, ast.Raise) for node in ast.walk(function)):
        required.add("Raises")
    return required


def test_reference_matches_docstrings():
    is_current = generator.OUTPUT_PATH.read_text("utf-8") == generator.generate_reference()
    assert is_current, "docs/api.md is out of date; run `make api`"


def test_reference_covers_public_names():
    assert set(lj.__all__) - set(OBJECTS) == {"ConvergenceWarning", "__version__"}


def test_public_objects_have_descriptions():
    assert [name for name, value in OBJECTS.items() if not generator.parse_docstring(value)[0]] == []


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_documented_arguments_match_signature(name):
    value = OBJECTS[name]
    _, sections = generator.parse_docstring(value)
    if isinstance(value, enum.EnumType):
        assert get_documented_names(sections.get("Attributes", "")) == sorted(value.__members__)
        return
    expected = sorted(parameter.name for parameter in generator.get_parameters(value))
    is_record = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
    if is_record and "Args" not in sections:
        documented = get_documented_names(sections.get("Attributes", ""))
        actual = [entry for entry in documented if not isinstance(getattr(value, entry, None), property)]
    else:
        actual = get_documented_names(sections.get("Args", ""))
    assert actual == expected


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_docstring_has_required_sections(name):
    description, sections = generator.parse_docstring(OBJECTS[name])
    assert get_required_sections(name) - set(sections) == set()
    assert ">>>" not in description
    assert "Examples" not in sections or ">>>" in sections["Examples"]


def test_fit_table_documents_its_table_options():
    documented = get_documented_names(generator.parse_docstring(lj.fit_table)[1]["Keyword Args"])
    parameters = generator.get_parameters(lj.tables.training_data.load_training_data)
    assert set(documented) == {parameter.name for parameter in parameters} - {"source", "target", "full_rank"}
