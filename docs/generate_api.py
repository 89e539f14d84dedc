"""Generates docs/api.md from the docstrings of the public names. Run it with ``make api``."""

import annotationlib
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import logreg_jax as lj

OUTPUT_PATH = Path(__file__).with_name("api.md")

_INTRODUCTION = """\
# API

<!-- Generated from the docstrings by `make api`. Edit those, not this file. -->

Everything here is a name in `logreg_jax`, which the examples import as `lj`. Shapes are for n rows, d features and K
classes. `ConvergenceWarning` is scikit-learn's own class."""

# Each layer has a description, and groups of names with the pages that explain them.
_LAYERS = {
    "The pure layer": (
        "These work under `jit`, `vmap` and `grad`, and follow JAX's precision setting. Labels are 0 to K − 1, or "
        "probabilities.",
        {
            "Params logits predict predict_proba predict_log_proba": "[Mathematics](mathematics.md)",
            "log_loss squared_loss penalty objective closed_form": "[Mathematics](mathematics.md)",
            "metrics": "[Sweeps](sweeps.md#scores-and-the-choice)",
            "fit Fit Status": "[Single fits](fitting.md)",
            "solvers": "[Solvers](solvers.md)",
            "covariance Covariance": "[Inference](inference.md)",
        },
    ),
    "The host layer": (
        "These take arrays, lists, data frames and sparse matrices with any labels, and return NumPy float64.",
        {
            "sweep SweepResult ExecutionPlan": "[Sweeps](sweeps.md), [Accelerators](accelerators.md)",
            "sweep_table fit_table TableModel": "[Tables](tables.md)",
            "LogisticRegression LogisticRegressionCV": "[scikit-learn](scikit-learn.md)",
            "Inference inference.WaldTest bootstrap Bootstrap": "[Inference](inference.md)",
            "check_gradients check_gradient gradcheck.Report gradcheck.Check": "[Gradients](gradients.md)",
            "save load": "[scikit-learn](scikit-learn.md#saving)",
            "plots": "[Sweeps](sweeps.md)",
        },
    ),
}
_SECTION_HEADING = re.compile(r"^(Args|Keyword Args|Attributes|Returns|Raises|Examples|References):\n", re.MULTILINE)
_LIST_SECTIONS = ("Args", "Keyword Args", "Attributes", "Raises")


def parse_docstring(value: object) -> tuple[str, dict[str, str]]:
    """Split a docstring into its description and its dedented sections."""
    description, *parts = _SECTION_HEADING.split(inspect.cleandoc(value.__doc__ or ""))
    sections = {heading: textwrap.dedent(body).strip() for heading, body in zip(parts[::2], parts[1::2], strict=True)}
    return description.strip(), sections


def parse_entries(section: str) -> list[tuple[list[str], str]]:
    """Parse entries of the form ``a, b: text``, whose continuation lines are indented."""
    entries = (entry.partition(":") for entry in re.split(r"\n(?=\S)", section) if entry)
    return [(names.split(", "), " ".join(text.split())) for names, _, text in entries]


def get_parameters(value: Any) -> list[inspect.Parameter]:
    """The parameters of a function, a method or a constructor, without ``self``."""
    signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    return [parameter for name, parameter in signature.parameters.items() if name != "self"]


def _get_members(value: Any) -> dict[str, Any]:
    """The public functions and classes of a module, or the methods and properties that the package gives a class."""
    if isinstance(value, ModuleType):
        if hasattr(value, "__all__"):
            return {name: getattr(value, name) for name in value.__all__}
        # Iterating over vars() leaves lazy imports unresolved.
        members = {name: member for name, member in vars(value).items() if callable(member) and name[0] != "_"}
        return {name: member for name, member in members.items() if member.__module__ == value.__name__}
    if not isinstance(value, type) or issubclass(value, lj.solvers.base.Solver):  # only the driver calls a solver
        return {}
    return {
        name: member
        for base in reversed(value.__mro__)
        if base.__module__.startswith("logreg_jax")
        for name, member in vars(base).items()
        if name[0] != "_" and isinstance(member, FunctionType | property)
    }


def _walk_name(name: str) -> Iterator[tuple[str, Any]]:
    value = functools.reduce(getattr, name.split("."), lj)
    yield name, value
    for member_name in _get_members(value):
        yield from _walk_name(f"{name}.{member_name}")


def collect_public_objects() -> dict[str, Any]:
    """Every documented module, class, function, method and property, by its name under ``logreg_jax``."""
    names = [name for _, groups in _LAYERS.values() for group in groups for name in group.split()]
    return dict(item for name in names for item in _walk_name(name))


def _format_signature(name: str, value: Any) -> str:
    """Without annotations, and with each function or class among the defaults shown by name, not by address."""
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in get_parameters(value)]
    signature = re.sub(r"<\w+ of (<.*?>)>", r"\1", str(inspect.Signature(parameters)))
    signature = re.sub(r"<(?:function|class) '?([\w.]+).*?>", r"\1", signature)
    return textwrap.fill(name + signature, 100, subsequent_indent="    ")


def _format_section(heading: str, body: str) -> str:
    if heading == "Examples":
        body = f"```text\n{body}\n```"
    elif heading in _LIST_SECTIONS:
        body = "\n".join(f"- `{'`, `'.join(names)}`: {text}" for names, text in parse_entries(body))
    return f"**{heading}**\n\n{body}"


def _format_object(name: str, value: Any) -> Iterator[str]:
    description, sections = parse_docstring(value)
    if callable(value) and (not isinstance(value, type) or "Args" in sections):
        yield f"```text\n{_format_signature(name, value)}\n```"
    yield description
    yield from (_format_section(heading, body) for heading, body in sections.items())


def _format_link(name: str) -> str:
    return f"[`{name}`](#{name.replace('.', '').lower()})"


def generate_reference() -> str:
    """The content of docs/api.md."""
    blocks, first_names = [_INTRODUCTION], {}
    for title, (description, groups) in _LAYERS.items():
        rows = (f"| `{'`, `'.join(group.split())}` | {pages} |" for group, pages in groups.items())
        blocks += [f"## {title}", description, "\n".join(["| Names | Page |", "| --- | --- |", *rows])]
    blocks.append("## Reference")
    objects = collect_public_objects()
    for name, value in objects.items():
        blocks.append(f"{'####' if name.rpartition('.')[0] in objects else '###'} `{name}`")
        if (first_name := first_names.setdefault(id(value), name)) == name:
            blocks += _format_object(name, value)
        else:  # a method that two classes inherit
            blocks.append(f"As {_format_link(first_name)}.")
    return re.sub(r"(?<!`)``(?!`)", "`", "\n\n".join(filter(None, blocks))) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), "utf-8")
