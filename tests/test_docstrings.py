"""help() is the reference: its examples run, and it leaves no argument out."""

import doctest
import inspect
import re

import pytest

import jagsbridge as jb
from jagsbridge import cli
from jagsbridge.classical.comparison import Comparison
from jagsbridge.formulas import FormulaModel
from jagsbridge.report.criteria import Waic
from jagsbridge.report.dic import Dic
from jagsbridge.report.effect import Effect
from jagsbridge.report.evidence import BayesFactor, MarginalLikelihood
from jagsbridge.report.kfold import KFold
from jagsbridge.report.ppc import PredictiveCheck
from jagsbridge.report.sensitivity import Sensitivity


def public_names():
    found = {name: getattr(jb, name) for name in jb.__all__}
    found |= {f"conjugate.{name}": getattr(jb.conjugate, name) for name in jb.conjugate.__all__}
    found["cli.main"] = cli.main
    for owner in (
        jb.Fit,
        Effect,
        PredictiveCheck,
        Comparison,
        Sensitivity,
        Dic,
        Waic,
        KFold,
        MarginalLikelihood,
        BayesFactor,
        FormulaModel,
    ):
        found[owner.__name__] = owner
        for name, member in inspect.getmembers(owner):
            # Methods and properties have __get__; the default of a dataclass's field does not.
            if not name.startswith("_") and hasattr(member, "__get__"):
                found[f"{owner.__name__}.{name}"] = member
    return found


PUBLIC = public_names()
FUNCTIONS = [name for name, member in PUBLIC.items() if inspect.isfunction(member)]


def examples_of(name):
    return doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", {}, name, None, 0)


def documented_parameters(function):
    """The names on the unindented lines of the Parameters section, such as `a, b : float`."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(function) or "", flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    entries = re.findall(r"^\w[^:\n]*", sections.get("Parameters", ""), re.MULTILINE)
    return {name.strip() for entry in entries for name in entry.split(",")}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_a_docstring(name):
    assert PUBLIC[name].__doc__


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_has_an_example(name):
    assert examples_of(name).examples


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_documented_parameters_are_those_of_the_signature(name):
    function = PUBLIC[name]
    assert documented_parameters(function) == inspect.signature(function).parameters.keys() - {"self"}


@pytest.mark.parametrize("name", [name for name in PUBLIC if examples_of(name).examples])
def test_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE), []
    results = runner.run(examples_of(name), out=report.append)
    assert not results.failed, "".join(report)
