"""What programs may rely on: each line of public_surface.txt still holds, and the manual shows it.

A function may gain arguments. To change or remove a line is to break programs, so CHANGELOG.md
must then give the step to upgrade.
"""

import inspect
import pkgutil
import re

import pytest
import typer

from keras_transformer.runs.settings import RECIPES, resolve
from keras_transformer.server.app import make_app
from keras_transformer.translation.loading import LoadedModel
from keras_transformer_cli.main import app
from tests.docs.manual import TODAY, shown_words
from tests.helpers import ROOT

PINNED = (ROOT / "tests" / "public_surface.txt").read_text().splitlines()
MODULES = ["", ".layers", ".losses", ".metrics", ".schedules", ".models", ".plots", ".data"]
MODULES += [".errors", ".optimizers", ".callbacks"]


def pinned(kind):
    """The lines that begin with `kind`, without it. There must be some."""
    lines = {line.removeprefix(kind) for line in PINNED if line.startswith(kind)}
    assert lines
    return lines


def parameters(arguments):
    return inspect.signature(eval(f"lambda {arguments}: None")).parameters.values()


def broken_arguments(function, arguments):
    """Those of the pinned `arguments` that `function` no longer takes as it did."""
    today = {n: p for n, p in inspect.signature(function).parameters.items() if n != "self"}
    named = {n: p for n, p in today.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    by_place = [n for n, p in today.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    then = parameters(arguments)
    broken = {n for n, p in named.items() if p.default is p.empty} - {p.name for p in then}
    for place, old in enumerate(then):
        new = named.get(old.name)
        has_moved = old.kind != old.KEYWORD_ONLY and by_place[place : place + 1] != [old.name]
        if new is None or has_moved or old.default not in (old.empty, new.default):
            broken.add(old.name)
    return broken


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda a, b=1, extra=0, *, c=2, more=0: None, set()),
        (lambda a=0, b=1, c=2: None, set()),
        (lambda a, extra=0, b=1, *, c=2: None, {"b"}),
        (lambda a, b=1, *, c=3: None, {"c"}),
        (lambda a, b=1, **kwargs: None, {"c"}),
        (lambda a, b=1, *, c=2, needed: None, {"needed"}),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(function, broken):
    assert broken_arguments(function, "a, b=1, *, c=2") == broken


def test_every_pinned_call_is_still_taken():
    broken = {}
    for line in pinned("keras_transformer."):
        name, is_called, arguments = line.removesuffix(")").partition("(")
        item = pkgutil.resolve_name(f"keras_transformer.{name}")
        if is_called and (names := broken_arguments(item, arguments)):
            broken[name] = names
    assert not broken


def test_every_pinned_flag_setting_and_attribute_is_still_there(tokenizer):
    commands = typer.main.get_command(app).commands
    flags = {f"{name} {o}" for name, c in commands.items() for p in c.params for o in p.opts}
    settings = [resolve(preset, {}) for preset in RECIPES]
    keys = {f"{s.model_class.__name__} {key}" for s in settings for key in s.flat()}
    assert pinned("keras-transformer ") <= flags
    assert pinned("preset ") <= set(RECIPES) and pinned("setting ") <= keys
    assert pinned("attribute Tokenizer.") <= set(dir(tokenizer))


def test_every_pinned_signature_and_route_is_still_served(demo_run):
    """Over REST every input is mandatory, so a signature may not even gain one."""
    definitions = LoadedModel(demo_run / "saved_model" / "1").definitions
    for line in pinned("signature "):
        name, inputs, outputs = re.fullmatch(r"(\w+) (.*) -> (.*)", line).groups()
        assert set(definitions[name].inputs) == set(inputs.split())
        assert set(definitions[name].outputs) >= set(outputs.split())
    paths = make_app(demo_run).openapi()["paths"]
    assert pinned("route ") <= {f"{m.upper()} {path}" for path in paths for m in paths[path]}


def test_the_manual_shows_all_that_is_pinned_or_exported():
    names = {line.partition("(")[0].split(".")[-1] for line in pinned("keras_transformer.")}
    names |= {line.split()[-1] for line in pinned("keras-transformer ") if "--" in line}
    names |= pinned("attribute Tokenizer.") | {line.split()[0] for line in pinned("signature ")}
    for suffix in MODULES:
        module = pkgutil.resolve_name(f"keras_transformer{suffix}")
        names |= {name for name in module.__all__ if not inspect.ismodule(getattr(module, name))}
    assert not names - shown_words(TODAY)


def test_the_manual_lists_every_setting_and_preset():
    rows = re.findall(r"(?m)^\| (`.*?) \|", TODAY["docs/settings.md"])
    listed = {name for cell in rows for name in cell.split("`")[1::2]}
    keys = {key for preset in RECIPES for key in resolve(preset, {}).flat()}
    assert listed == keys | set(RECIPES)
