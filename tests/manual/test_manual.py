"""`make test-manual`: the manual's commands, as written, each page in an empty folder outside the checkout.

Blocks of `sh` and `python` are run. One marked `file=NAME` is saved, and one marked `needs=...` cannot be run here.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from cloakbench.cli import make_parser
from cloakbench.config.load import load_settings
from cloakbench.config.options import Options

ROOT = Path(__file__).parents[2]
every_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.stem
)


def blocks(page):
    return re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@every_page
def test_its_commands_work(page, tmp_path, cache, monkeypatch, forget_own_code):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for store in (".cloakbench", "theirs", "more", "thief"):  # so that no page trains what another has
        (tmp_path / store).mkdir()
        (tmp_path / store / "cache").symlink_to(cache)
    for language, note, text in blocks(page):
        if note.startswith("file="):
            Path(note.removeprefix("file=")).write_text(text)
        elif language == "toml":
            Path("example.toml").write_text(text)
            load_settings(Options.of(config="example.toml"))
        elif note:
            check_options(text)
        elif language:
            command = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}[language]
            assert subprocess.run([*command, text]).returncode == 0, text
    for command in re.findall(r"\| `((?:cloakbench|make) [^`]*)` \|", page.read_text()):
        check_options(command)
    if page.stem == "adding-a-method":
        assert 'data-method="upstart"' in Path("reports/pocket/index.html").read_text()


def check_options(text):
    """Of commands that cannot be run here."""
    for words in (shlex.split(line, comments=True) for line in text.splitlines()):
        if words[:1] == ["cloakbench"]:
            arguments, for_pytest = make_parser().parse_known_args(words[1:])
            assert set(for_pytest[::2]) <= {"-k", "-n"}, words
            load_settings(Options(arguments).without("method-file", "method", "config"))
        elif words[:1] == ["make"]:
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()


@every_page
def test_its_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], f"{name}#{anchor}"


def test_the_whole_api_is_documented():
    import cloakbench.api

    text = (ROOT / "docs/adding-a-method.md").read_text()
    assert [name for name in cloakbench.api.__all__ if not re.search(rf"\b{name}\b", text)] == []
