import json
import os
import re
import subprocess

import pytest
from typer.testing import CliRunner

from keras_transformer_cli import main, process
from tests.helpers import COMMAND, SHIPPED, cli, python


@pytest.fixture
def invoke(monkeypatch, tmp_path):
    """Run a command in this process, which is quicker. Returns its output, or its one message."""
    monkeypatch.chdir(tmp_path)
    for name in ("tune_for_training", "tune_for_translating"):
        monkeypatch.setattr(process, name, lambda: None)
    monkeypatch.setattr("keras_transformer.tune_process", lambda *_, **__: None)

    def invoke(*arguments):
        result = CliRunner().invoke(main.app, list(map(str, arguments)))
        return main._mistake(result.exception) if result.exception else result.stdout

    return invoke


def test_help_imports_neither_keras_nor_tensorflow():
    code = "import sys, keras_transformer_cli.main; "
    code += "print({'keras', 'tensorflow', 'numpy'} & set(sys.modules))"
    assert python(code) == "set()\n"
    assert "translate" in cli("--help").stdout
    assert re.fullmatch(r"keras-transformer \d+\.\d+\S*\n", cli("--version").stdout)


def test_a_mistake_is_one_line_and_status_2(tmp_path):
    result = cli("translate", tmp_path, "a dog", status=2)
    assert not result.stdout and result.stderr.startswith(f"Error: {tmp_path} is not a model")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--source two --target gone", "gone does not exist"),
        ("--source two --target three", "two has 2 lines but three has 3"),
        ("--source two --target latin", "latin, line 2, is not UTF-8"),
        ("--source empty --target empty", "corpus is empty"),
        ("--source two --source two --target two", "as many files of targets"),
        ("--dataset demo --config two --config two", "--config is given more than once"),
        ("--pairs two --pairs gone.xlsx", "TSV, CSV, TMX"),
        ("--source two", "--source needs --target"),
        ("--dataset demo --pairs two", "Give one of"),
        ("--dataset demo --set dropuot=0", "Did you mean `dropout`"),
        ("--dataset demo --set dropout", "KEY=VALUE"),
        ("--dataset demo --config two", "two is not valid TOML"),
        ("--dataset demo --config latin", "TOML must be saved as UTF-8"),
        ("--dataset demo --config nested", "settings are flat"),
        ("--dataset demo --init-from .", "is not a model"),
        ("--dataset multi30k --data-dir .", "val.en.gz does not exist"),
    ],
)
def test_train_names_the_cause(invoke, tmp_path, arguments, message):
    files = {
        "two": b"a\nb\n",
        "three": b"a\nb\nc\n",
        "latin": b"a\n\xe9\n",
        "empty": b"",
        "nested": b"[model]\ndropout = 0",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert message in invoke("train", "--out", "run", *arguments.split())
    assert not (tmp_path / "run").exists()


def test_train_reads_every_file_that_it_is_given(invoke, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("de,en\nHund,dog\n")
    (tmp_path / "b.jsonl").write_text('{"translation": {"de": "Katze", "en": "cat"}}')
    monkeypatch.setattr(
        "keras_transformer.train", lambda pairs, _, **options: print([*pairs], options["settings"])
    )
    flags = "--pairs a.csv --pairs b.jsonl --languages en,de --out run"
    expected = "[('dog', 'Hund'), ('cat', 'Katze')] {'languages': 'en,de'}\n"
    assert invoke("train", *flags.split()) == expected


def test_each_answer_arrives_in_utf8_while_the_input_is_open(demo_run, translator, unseen):
    command = [*COMMAND, "translate", demo_run, "--batch-size", "1"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with subprocess.Popen(command, **pipes, env=environment, encoding="utf-8") as running:

        def answer(line):
            print(line, file=running.stdin, flush=True)
            return running.stdout.readline()

        assert answer(unseen[0].source) == unseen[0].target + "\n"
        assert answer("") == "\n"
        assert answer("\t42 ") == "\t42 \n"
        assert answer("집 🐕") == translator.translate(["집 🐕"])[0] + "\n"
        rest, notices = running.communicate()
    assert (rest, notices, running.returncode) == ("", "", 0)


def test_translate_prints_scores_and_alternatives(invoke, demo_run, translator, unseen):
    source = unseen[0].source
    found = translator.alternatives([source])[0][:2]
    printed = json.loads(invoke("translate", demo_run, source, "--json"))
    assert printed == found[0]._asdict() | {"score": pytest.approx(found[0].score, abs=1e-5)}
    assert invoke("translate", demo_run, "42", source, "--n-best", 2).splitlines() == [
        "1\t0.0000\t42",
        *(f"2\t{result.score:.4f}\t{result.text}" for result in found),
    ]


def test_translate_and_evaluate_read_windows_files(invoke, demo_run, translator, unseen, tmp_path):
    sources = [example.source for example in unseen]
    expected = translator.translate(sources)
    (tmp_path / "source").write_text("\r\n".join(sources), "utf-16", newline="")
    (tmp_path / "reference").write_text("\r\n".join(expected), "utf-16", newline="")
    assert (
        invoke(
            "translate", demo_run, "--input", "source", "--encoding", "utf-16", "--batch-size", 2
        ).splitlines()
        == expected
    )
    scores = json.loads(
        invoke(
            "evaluate",
            demo_run,
            "--source",
            "source",
            "--reference",
            "reference",
            "--encoding",
            "utf-16",
            "--json",
        )
    )
    assert scores.pop("signature").startswith("nrefs:1|case:mixed")
    assert (scores["bleu"], scores["chrf"]) == pytest.approx((100, 100))


def test_a_glossary_is_read_for_the_models_languages(invoke, tmp_path):
    (tmp_path / "terms.csv").write_text("de,en\nVelo,bike\n")
    (tmp_path / "source").write_text("A man rides a bike.\n")
    printed = invoke("translate", SHIPPED, "--input", "source", "--glossary", "terms.csv")
    assert "Velo" in printed
    (tmp_path / "reference").write_text(printed)
    flags = "--source source --reference reference --glossary terms.csv --json"
    assert json.loads(invoke("evaluate", SHIPPED, *flags.split()))["chrf"] == pytest.approx(100)


def test_evaluate_tests_each_system_against_the_first(invoke, demo_run, unseen, tmp_path):
    lines = {"source": [e.source for e in unseen], "reference": [e.target for e in unseen]}
    lines |= {"poor": [e.target.rpartition(" ")[0] for e in unseen] + [""], "short": ["a"]}
    for name, texts in lines.items():
        (tmp_path / name).write_text("\n".join(texts) + "\n")
    common = "evaluate", "--reference", "reference", "--hypothesis", "poor"
    printed = invoke(*common, demo_run, "--source", "source", "--json")
    model, poor = map(json.loads, printed.splitlines())
    assert poor["system"] == "poor" and poor["bleu"] < model["bleu"] and poor["bleu_p"] < 0.05
    table = invoke(*common, "--hypothesis", "poor", "--tokenize", "char").splitlines()
    assert "baseline" in table[0] and "p = 1.000" in table[1] and "tok:char" in table[2]
    assert "short has 1 lines" in invoke(*common, "--hypothesis", "short")
    assert "needs --source" in invoke(*common, demo_run)
    assert "must be one of" in invoke(*common, "--tokenize", "words")


def test_score_prints_the_log_probability_and_its_mean(
    invoke, demo_run, translator, unseen, tmp_path
):
    from keras_transformer import Tokenizer

    sources, targets = [e.source for e in unseen[:3]], [unseen[0].target, "Hund", ""]
    (tmp_path / "a").write_text("\n".join(sources) + "\n")
    (tmp_path / "b").write_text("\n".join(targets) + "\n")
    pieces = map(len, Tokenizer.load(demo_run / "tokenizer.model").encode(targets))
    scores = translator.score(sources, targets)
    expected = [f"{x:.4f}\t{x / count:.4f}" for x, count in zip(scores, pieces, strict=True)]
    for model in (demo_run, demo_run / "saved_model"):
        assert invoke("score", model, "--source", "a", "--target", "b").splitlines() == expected


def test_the_length_penalty_reaches_the_search(invoke, demo_run):
    assert "`length_penalty` must be" in invoke("translate", demo_run, "a", "--length-penalty", 9)


@pytest.mark.slow
def test_export_adds_the_next_version(invoke, demo_run, tmp_path):
    (tmp_path / "served" / "9").mkdir(parents=True)
    assert invoke("export", demo_run, "--out", "served") == "served/10\n"
    assert sorted(path.name for path in (tmp_path / "served").iterdir()) == ["10", "9"]
    assert "is a run" in invoke("export", demo_run, "--out", demo_run)
    invoke(
        "export", "served", "--out", "engine", "--format", "ctranslate2", "--quantization", "int8"
    )
    assert (tmp_path / "engine" / "model.bin").exists()


def test_plot_draws_every_subject_and_overwrites_nothing(invoke, demo_run, unseen, tmp_path):
    assert invoke("plot", demo_run, unseen[0].source, "--out", "a.html") == unseen[0].target + "\n"
    assert all(
        f'"{kind}":' in (tmp_path / "a.html").read_text()
        for kind in ("cross", "encoder", "decoder")
    )
    assert "already exists" in invoke("plot", demo_run, "dog", "--out", "a.html")
    assert "must end in" in invoke("plot", demo_run, "dog", "--out", "a.gif")
    for subject in ("positions", "schedule", "history"):
        assert invoke("plot", demo_run, "--show", subject, "--out", f"{subject}.png") == ""
        assert (tmp_path / f"{subject}.png").read_bytes().startswith(b"\x89PNG")
