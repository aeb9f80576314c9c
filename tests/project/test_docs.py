"""Every code block of the README and the docs runs, and every link resolves."""

import doctest
import linecache
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_in_shell(command):
    """What a command of pir's prints. `pir` and `filecheck` are those of this interpreter."""
    python = shlex.quote(sys.executable)
    tools = "".join(f'{name}() {{ {python} -m {name} "$@"; }}; ' for name in ("pir", "filecheck"))
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"{tools}{command}"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 or "# fails" in command, done.stderr
    return done.stdout + done.stderr


def check_without_running(command):
    """For what takes too long or needs a GPU: the targets, extras and files must exist."""
    words = shlex.split(command, comments=True)
    if words[:1] == ["make"]:
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    extras = PYPROJECT["project"]["optional-dependencies"]
    for listed in re.findall(r"\.\[([\w,]+)\]", command):
        assert set(listed.split(",")) <= extras.keys(), command
    assert all((ROOT / word).exists() for word in words if word.endswith(".py")), command


@each_page
def test_the_code_runs(page, tmp_path, monkeypatch, capsys, machine):
    """A page's blocks run in order. A `text` block after one is what it prints, except `...`.

    Its Python blocks make one file, since `jit` needs the source of earlier blocks' functions.
    """
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    names, lines = {"__name__": "__main__"}, []
    for language, code, shown in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            in_place = "\n" * len(lines) + code
            lines += code.splitlines(keepends=True)
            monkeypatch.setitem(linecache.cache, page.name, (0, None, lines, page.name))
            exec(compile(in_place, page.name, "exec"), names)
        elif language == "sh":
            for command in code.replace("\\\n", "").splitlines():
                runs = re.search(r"(^|\| )pir ", command) and "--place cuda" not in command
                print(run_in_shell(command)) if runs else check_without_running(command)
        else:
            assert language == "mlir", f"nothing runs this block:\n{code}"
            Path("test.mlir").write_text(code)
            run_in_shell(re.search("// RUN: (.*)", code)[1].replace("%s", "test.mlir"))
        printed, flags = capsys.readouterr().out, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed


@each_page
def test_the_links_resolve(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = (
            re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
        )
        slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert not anchor or anchor in slugs, f"{path}#{anchor}"


def test_an_installed_copy_has_every_package():
    """pyproject.toml has to list them, since a source distribution lacks the links in `pir/`."""
    tree = os.walk(ROOT / "pir", followlinks=True)
    folders = [folder for folder, _, files in tree if "__init__.py" in files]
    packages = [".".join(Path(folder).relative_to(ROOT).parts) for folder in folders]
    assert sorted(packages) == sorted(PYPROJECT["tool"]["setuptools"]["packages"])


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
