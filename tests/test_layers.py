"""Each layer of the package imports only from itself and the layers before it."""

import ast
from pathlib import Path

import pytest

import numballe
from numballe._methods.registry import METHODS

PACKAGE = Path(numballe.__file__).parent
LAYERS = [
    "_config.py",
    "_runtime",
    "_rows",
    "_neighbors",
    "_solvers",
    "_patches",
    "_graph",
    "_quality",
    "_methods",
    "_input",
    "_preprocessing",
    "_model",
    "_pipeline.py",
    "_plots",
    "_api",
]


def iterate_nodes(directory):
    for path in [directory] if directory.is_file() else directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path.name, node


def list_imports(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{'numballe.' * node.level}{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_every_module_belongs_to_layer():
    top_level_names = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert top_level_names == {*LAYERS, "__init__.py"}


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_no_later_layer(layer):
    allowed = [name.removesuffix(".py") for name in LAYERS[: LAYERS.index(layer) + 1]]
    for file_name, node in iterate_nodes(PACKAGE / layer):
        for name in list_imports(node):
            assert not name.startswith("numballe.") or name.split(".")[1] in allowed, (
                file_name,
                name,
            )


def test_package_never_compares_method_names():
    for file_name, node in iterate_nodes(PACKAGE):
        if isinstance(node, ast.Compare):
            constants = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
            if "method" not in ast.unparse(node):
                constants.discard("auto")  # Other parameters have this value too.
            assert constants.isdisjoint(METHODS), (file_name, node.lineno)
