"""What `import bagwise` shows, and what it costs."""

import ast
import inspect
import subprocess
import sys

import pytest

import bagwise
from bagwise.models import MODELS


@pytest.mark.parametrize("package", [bagwise, bagwise.models])
def test_dir_and_type_checkers_see_every_public_name_with_its_docstring(package):
    nodes = ast.walk(ast.parse(inspect.getsource(package)))
    imported = {a.name for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names}
    assert set(dir(package)) == set(package.__all__) <= imported
    assert all(getattr(package, name).__doc__ for name in package.__all__)
    assert not hasattr(package, "unknown")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_class_is_public(name):
    assert MODELS[name].attribute in dir(bagwise.models)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_class_is_at_most_three_below_the_base(name, request):
    if name in ("att-mil", "att-gp", "gp-att"):
        reason = "They inherit the use of bleed-net's encoders, in place of holding it."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    kind = type(bagwise.make_model(name))
    assert (
        len([base for base in kind.__mro__ if issubclass(base, bagwise.models.BagClassifier)]) < 5
    )


def test_importing_and_help_need_neither_torch_nor_scikit_learn():
    code = (
        "import contextlib, sys, bagwise, bagwise.cli\n"
        "assert 'make_model' in dir(bagwise) and 'AttGP' in dir(bagwise.models)\n"
        "with contextlib.suppress(SystemExit): bagwise.cli.main()\n"
        "assert not {'torch', 'sklearn'} & sys.modules.keys()"
    )
    assert b"predict" in subprocess.check_output([sys.executable, "-c", code, "--help"])
