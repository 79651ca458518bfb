"""What the package imports is what it declares."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parent.parent


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module
            case ast.Call(
                ast.Name("import_module") | ast.Attribute(attr="import_module"), [ast.Constant(str(module))]
            ):
                yield module


def test_every_third_party_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {canonical(re.match(r"[\w.-]+", line)[0]) for line in project["dependencies"]}
    modules = {
        module.partition(".")[0]
        for path in (ROOT / "jagsbridge").rglob("*.py")
        for module in imported_by(path)
    }
    third_party = modules - sys.stdlib_module_names - {"jagsbridge"}
    assert {"numpy", "pyjags"} <= third_party
    providers = packages_distributions()
    undeclared = [
        module
        for module in third_party
        if declared.isdisjoint(map(canonical, providers.get(module, [module])))
    ]
    assert undeclared == []
