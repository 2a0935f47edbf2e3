import re
import shlex

import pytest
import typer

from robustnas.cli.main import app
from tests.support import ROOT, write_untidy_folder

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALLER = {
    "run": "--cells 1 --channels 4 --budget 3 --epochs 2",
    "score": "--cells 1 --channels 4 --workers 1",
    "search": "--cells 1 --channels 4 --budget 3 --workers 1",
    "train": "--recipe fast:epoch_images=128:validation_images=20 --epochs 1 --images 20",
}


def blocks(page, language):
    return "".join(re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def commands(page):
    lines = blocks(page, "sh").replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("robustnas ")]


def test_the_readme_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_untidy_folder(tmp_path / "photos")
    printed = {words[0]: cli(*words, *SMALLER.get(words[0], "").split()) for words in commands(PAGES[0])}
    assert len(printed) == 8
    assert printed["predict"].count("%") == 24
    names = {}
    exec(blocks(PAGES[0], "python"), names)
    assert names["result"].accuracy["pgd-linf:eps=8/255"] <= names["result"].accuracy["clean"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for name, *arguments in commands(page):
        assert typer.main.get_command(app).commands[name].make_context(name, arguments).params
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.is_file()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower().replace(
            "-", " "
        )
