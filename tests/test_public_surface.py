"""What programs may rely on. A line may be added to public_surface.txt, but never taken away."""

import importlib
import inspect
import re

import typer

from keras_transformer.runs.settings import RECIPES, resolve
from keras_transformer.server.app import make_app
from keras_transformer.translation.loading import LoadedModel
from keras_transformer_cli.main import app
from tests.helpers import ROOT

MODULES = ["", ".layers", ".losses", ".metrics", ".schedules", ".models", ".plots", ".data"]
MODULES += [".data.demo", ".errors"]
# Keras calls these, and sets their arguments.
KERAS_METHODS = {"build", "compile", "compile_from_config", "compute_loss", "compute_mask"}
KERAS_METHODS |= {"compute_output_shape", "get_config", "update_state", "result"}


def arguments(function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(bare))


def python_names():
    for module in (importlib.import_module(f"keras_transformer{suffix}") for suffix in MODULES):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(item):
                yield path + arguments(item)
            elif inspect.isclass(item):
                yield from class_members(path, item)


def class_members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("keras_transformer")]
    is_made_by_users = not issubclass(cls, Exception) and cls.__name__ != "Translator"
    yield path + (arguments(cls.__init__ if not issubclass(cls, tuple) else cls) * is_made_by_users)
    for name in sorted({name for base in ours for name in vars(base)} - KERAS_METHODS):
        if not name.startswith("_") and inspect.isroutine(method := getattr(cls, name)):
            yield f"{path}.{name}{arguments(method)}"


def attributes(tokenizer):
    yield from (f"attribute Tokenizer.{name}" for name in vars(tokenizer) if name[0] != "_")


def command_line():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            yield f"keras-transformer {name} {parameter.opts[0]}"
    yield from (f"preset {name}" for name in RECIPES)
    for preset in ("tiny", "luong"):
        settings = resolve(preset, {})
        yield from (f"setting {settings.model_class.__name__} {key}" for key in settings.flat())


def served(run):
    for name, definition in LoadedModel(run / "saved_model" / "1").definitions.items():
        yield f"signature {name} {sorted(definition.inputs)} -> {sorted(definition.outputs)}"
    for path, methods in make_app(run).openapi()["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)


def test_the_public_surface_is_the_pinned_one(demo_run, tokenizer):
    pinned = (ROOT / "tests" / "public_surface.txt").read_text().splitlines()
    surface = {*python_names(), *attributes(tokenizer), *command_line(), *served(demo_run)}
    assert surface == set(pinned)


def test_the_manual_lists_every_setting_and_preset():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    listed = {
        name for cell in re.findall(r"(?m)^\| (`.*?) \|", page) for name in cell.split("`")[1::2]
    }
    keys = {key for preset in RECIPES for key in resolve(preset, {}).flat()}
    assert listed == keys | set(RECIPES)
