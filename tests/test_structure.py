"""Rules for the whole package that the linters do not check."""

import ast
from collections import Counter

from tests.support.commands import ROOT


def test_public_class_names_are_unique():
    modules = [ast.parse(path.read_text()) for path in (ROOT / "yolo3").rglob("*.py")]
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
