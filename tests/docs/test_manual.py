"""The manual's snippets, in the order of their page, and its links."""

import re
import shlex
import shutil

import pytest
from typer.testing import CliRunner

import keras_transformer
from keras_transformer.data import multi30k
from keras_transformer.pretrained import importer
from keras_transformer.runs.settings import resolve
from keras_transformer.server import running as server
from keras_transformer_cli import main, process
from tests.helpers import ROOT, SHIPPED

PAGES = [ROOT / "README.md", SHIPPED / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def readers_folder(tmp_path, monkeypatch, demo_run, unseen):
    """The files that the snippets name."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved_models").symlink_to(SHIPPED.parent)
    shutil.copytree(demo_run, tmp_path / "runs" / "mine")
    pairs = [example[:2] for example in unseen[:40]]
    for split in ("train", "val", "test"):
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            (tmp_path / f"{split}.{language}").write_text("\n".join(lines))
    for name, separator in (("phrases.csv", ","), ("mine.tsv", "\t")):
        (tmp_path / name).write_text(
            "\n".join(map(separator.join, [("English", "German"), *pairs]))
        )
    return tmp_path


def run_command(arguments, folder):
    """Commands that take hours, download or never end stop once their input has been accepted."""

    def check_training(pairs, out, *, validation_pairs, preset, init_from, settings):
        assert list(pairs) and resolve(preset, settings)

    def stand_in_for_import(name, out, *, prefix):
        shutil.copytree(folder / "runs" / "mine", out)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras_transformer, "train", check_training)
        patch.setattr(multi30k, "download", lambda: folder)
        patch.setattr(importer, "import_checkpoint", stand_in_for_import)
        patch.setattr(server, "serve", lambda model, **_: keras_transformer.Translator.load(model))
        for name in ("tune_for_training", "tune_for_translating"):
            patch.setattr(process, name, lambda: None)
        patch.setattr("signal.signal", lambda *_: None)
        result = CliRunner().invoke(main.app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.slow
@every_page
def test_the_snippets_run(page, readers_folder):
    names = {}
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":
            (readers_folder / "settings.toml").write_text(code)
        else:
            for program, *arguments in map(shlex.split, code.splitlines()):
                if program == "keras-transformer":
                    run_command(arguments, readers_folder)


@every_page
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
