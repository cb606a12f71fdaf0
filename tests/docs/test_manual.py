"""The snippets of today's manual and of the released ones, in the order of their page."""

import json
import re
import shlex
import shutil

import pytest
from typer.testing import CliRunner

import keras_transformer
from keras_transformer.data import multi30k
from keras_transformer.runs.settings import resolve
from keras_transformer.server import running as server
from keras_transformer.training import importing
from keras_transformer_cli import main, process
from tests.docs.manual import RELEASED, TODAY, snippets
from tests.helpers import ROOT, SHIPPED

PAGES = [path for path in TODAY if path.endswith(".md")]
SNIPPETS = {path: snippets(TODAY[path]) for path in PAGES}
SNIPPETS |= {
    f"{release}/{path}": snippets(text)
    for release, manual in RELEASED.items()
    for path, text in manual.items()
    if path.endswith(".md") and snippets(text) != SNIPPETS.get(path)
}


@pytest.fixture
def readers_folder(tmp_path, monkeypatch, demo_run, unseen):
    """The files that the snippets name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(keras_transformer, "tune_process", lambda *_, **__: None)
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
    messages = [json.dumps({"en": source, "de": target}) for source, target in pairs]
    (tmp_path / "messages.jsonl").write_text("\n".join(messages))
    return tmp_path


def run_command(arguments, folder):
    """Commands that take hours, download or never end stop once their input has been accepted."""

    def check_training(pairs, out, *, validation_pairs, preset, init_from, settings):
        assert list(pairs) and resolve(preset, settings)
        if init_from and not out.exists():
            shutil.copytree(init_from, out)
        out.mkdir(parents=True, exist_ok=True)  # a later command may start from it

    def stand_in_for_import(name, out, *, prefix, revision):
        shutil.copytree(folder / "runs" / "mine", out)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras_transformer, "train", check_training)
        patch.setattr(multi30k, "download", lambda: folder)
        patch.setattr(importing, "import_checkpoint", stand_in_for_import)
        patch.setattr(server, "serve", lambda model, **_: keras_transformer.Translator.load(model))
        for name in ("tune_for_training", "tune_for_translating"):
            patch.setattr(process, name, lambda: None)
        patch.setattr("signal.signal", lambda *_: None)
        result = CliRunner().invoke(main.app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in SNIPPETS if SNIPPETS[page]])
def test_the_snippets_run(page, readers_folder):
    names = {}
    for language, code in SNIPPETS[page]:
        if language == "python":
            exec(compile(code, page, "exec"), names)
        elif language == "toml":
            (readers_folder / "settings.toml").write_text(code)
        else:
            for program, *arguments in map(shlex.split, code.splitlines()):
                if program == "keras-transformer":
                    run_command(arguments, readers_folder)


@pytest.mark.parametrize("name", PAGES)
def test_the_links_lead_somewhere(name):
    page, prose = ROOT / name, re.sub(r"(?s)```.*?```", "", TODAY[name])
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
