"""The library names options by their Python names, and the command line renders them as flags."""

import ast
import logging
import re

import pytest

from tests.support.commands import ROOT
from yolo3.cli import VERBS, console
from yolo3.cli.dispatch import create_parser
from yolo3.cli.option_names import FLAGS_BY_PARAMETER, OptionRenderer
from yolo3.training.config import RECIPE_KEYS

PARSERS = {name: create_parser(verb) for name, verb in VERBS.items()}
ALL_FLAGS = {
    flag
    for parser in PARSERS.values()
    for flag in parser.get_flags_by_name().values()
    if flag.startswith("--")
}
# shrink.json stores its settings under flags, which stay so that existing workspaces can be resumed.
STORED_KEYS = {"yolo3/shrink/workspace.py": {"--model", "--only", "--val", "--gpu_num", "--epochs", "--seed"}}


def render(verb_name, message):
    return OptionRenderer(PARSERS[verb_name], PARSERS.values()).render(message)


@pytest.fixture(scope="module")
def syntax_trees():
    """The syntax tree of each module, by its path in the repository."""
    paths = sorted((ROOT / "yolo3").rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in paths}


def list_strings(tree):
    """Return the string literals and the literal fragments of f-strings in `tree`, except docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
    return [node.value for node in constants if isinstance(node.value, str)]


def list_option_names(tree):
    """Return the names that `tree` writes in backticks, or passes literally to an error that does so."""
    names = [name for text in list_strings(tree) for name in re.findall(r"`([a-z][a-z0-9_]*)[`=]", text)]
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("InvalidOptionError" | "UnusedOptionError"), [ast.Constant(name), *_]):
                names.append(name)
            case ast.Call(ast.Name("reject_unused_options"), [ast.Dict(keys), *_]):
                names += [key.value for key in keys if isinstance(key, ast.Constant)]
    return names


@pytest.mark.parametrize(
    ("verb_name", "message", "expected"),
    [
        ("detect", "replace it with `overwrite`.", "replace it with --overwrite."),
        ("detect", "`gpu_num=0` or `engine='keras'`", "--gpu_num 0 or --engine keras"),
        ("detect", "`only='traffic light'`", "--only 'traffic light'"),
        ("detect", "`skip_still=True`, `agnostic_nms=False`", "--skip-still, --no-agnostic-nms"),
        ("detect", "`font_path`, `model_image_size`", "--font, --size"),
        ("detect", "`tile` is 8; `tile=True`", "--tile-size is 8; --tile"),
        ("detect", "`skip_bad`", "--skip-bad"),
        ("train", "`minutes`, `size_hw`, `data`, `flip=False`", "--time, --size, DATA, --no-flip"),
        ("train", "`lr=0.01`, `crop=N`, `mosaic`", "--lr 0.01, --set crop=N, --set mosaic"),
        ("train", "`fine_head=False`", "--set fine_head=false"),
        ("train", "`flip` was True", "--set flip was True"),
        ("eval", "`threshold`", "--score"),
    ],
)
def test_option_names_are_rendered_as_flags(verb_name, message, expected):
    assert render(verb_name, message) == expected


@pytest.mark.parametrize("message", ["`ray start --address HOST:PORT`", "`unknown=1`", "`YOLO`", "overwrite"])
def test_other_text_is_unchanged(message):
    assert render("detect", message) == message


def test_backticks_in_arguments_are_unchanged(detect):
    assert "my `output` file.jpg: " in detect("my `output` file.jpg", "--json", "-").stderr


@pytest.mark.parametrize("key", RECIPE_KEYS)
def test_recipe_setting_is_rendered_as_option_of_train(key):
    assert render("train", f"`{key}`").split()[0] in PARSERS["train"].get_flags_by_name().values()


def test_errors_and_log_records_are_rendered(capfd):
    with console.configure_output(OptionRenderer(PARSERS["detect"]).render):
        logging.getLogger("yolo3.engines").warning("try `gpu_num=%d`", 0)
        console.print_error("needs `overwrite`")
    assert capfd.readouterr().err == "try --gpu_num 0\nerror: needs --overwrite\n"


def test_parameter_table_has_only_existing_flags():
    assert {flag for flags in FLAGS_BY_PARAMETER.values() for flag in flags.split(" or ")} <= ALL_FLAGS


def test_no_string_outside_cli_contains_a_flag(syntax_trees):
    violations = [
        (path, text)
        for path, tree in syntax_trees.items()
        if not path.startswith("yolo3/cli/")
        for text in list_strings(tree)
        if ALL_FLAGS.intersection(re.findall(r"--[\w-]+", text)) and text not in STORED_KEYS.get(path, ())
    ]
    assert violations == []


def test_every_option_name_in_a_message_is_rendered(syntax_trees):
    usages = {
        (path, name)
        for path, tree in syntax_trees.items()
        if not path.startswith("yolo3/server/")  # Its backticks are Markdown, in the API's description.
        for name in list_option_names(tree)
    }
    assert ("yolo3/_util/overwriting.py", "overwrite") in usages
    renderer = OptionRenderer(PARSERS["detect"], PARSERS.values())
    assert sorted((path, name) for path, name in usages if "`" in renderer.render(f"`{name}`")) == []
