"""Runs the manual's examples, page by page, in a directory that has only what a build leaves.

The `python` and `pycon` blocks of a page are one program. Its `console` blocks are one shell
session, and must print what they show, where `...` stands for anything. Blocks that have a file
name after their language, as in `mlir reader.mlir`, are concatenated into that file first. Commands
in other blocks take too long or need the user's own files, so only their options are checked.
"""

import doctest
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from commands import run
from readkv._tools.cli import make_parser
from user import BUILD, ROOT, SIMULATOR, TORCH_PYTHON, pip

PAGES = {
    str(path.relative_to(ROOT)): MarkdownIt().enable("table").parse(path.read_text())
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
#: Its examples need the environment of ./dev test-vllm.
VLLM_PAGE = "docs/vllm.md"

RUN_BLOCKS = """
import doctest, json, sys

names = {"__name__": "__main__"}
for language, location, text in json.loads(sys.argv[1]):
    if language == "python":
        exec(compile(text, location, "exec"), names)
    else:
        session = doctest.DocTestParser().get_doctest(text, names, location, location, 0)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        assert not runner.run(session, out=sys.stderr.write, clear_globs=False).failed
        names |= session.globs
"""


def find_blocks(page, *languages):
    """An indented block has the language ''."""
    return [
        (token.info, f"{page}:{token.map[0] + 1}", token.content)
        for token in PAGES[page]
        if token.type in ("fence", "code_block") and token.info in languages
    ]


def find_pages(*languages):
    pages = [page for page in PAGES if page != VLLM_PAGE and find_blocks(page, *languages)]
    assert pages
    return pages


def write_example_files(page):
    shutil.copytree(ROOT / "examples", "examples")
    for token in PAGES[page]:
        _, _, file_name = token.info.partition(" ")
        if token.type == "fence" and file_name:
            with Path(file_name).open("a") as file:
                file.write(token.content)


@pytest.mark.parametrize("page", find_pages("python", "pycon"))
def test_python(page, python, wheel):
    write_example_files(page)
    program = find_blocks(page, "python", "pycon")
    if any(re.search(r"(import|from) (torch|transformers)", text) for *_, text in program):
        python = TORCH_PYTHON
        pip(python, "install", "--no-compile", "--no-deps", "--target", ".", wheel)
    run(python, "-c", RUN_BLOCKS, json.dumps(program))


@pytest.mark.parametrize("page", find_pages("console"))
def test_console(page, tmp_path):
    write_example_files(page)
    steps = [
        step
        for *_, text in find_blocks(page, "console")
        for step in re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
    ]
    Path("build").symlink_to(BUILD)
    # The simulator stands in for the driver, to link with and to load.
    Path("driver").mkdir()
    for name in ("libcuda.so", "libcuda.so.1", SIMULATOR.name):
        Path("driver", name).symlink_to(SIMULATOR)
    separator = "-- end of step --\n"
    script = "".join(f"{command}echo '{separator.strip()}'\n" for command, _ in steps)
    printed = run(
        *("bash", "-e", "-c", script),
        HOME=str(tmp_path),
        PATH=os.pathsep.join([str(BUILD.parent / ".venv/bin"), os.environ["PATH"]]),
        CMAKE_LIBRARY_PATH=str(tmp_path / "driver"),
        LD_LIBRARY_PATH=str(tmp_path / "driver"),
    ).stdout.split(separator)
    for (command, shown), output in zip(steps, printed[:-1], strict=True):
        matches = doctest.OutputChecker().check_output(shown or "...", output, doctest.ELLIPSIS)
        assert matches, f"$ {command}{output}"


@pytest.mark.parametrize("page", find_pages("c"))
def test_c_compiles(page):
    for _, location, text in find_blocks(page, "c"):
        Path("example.c").write_text(f'#line 1 "{location}"\n{text}')
        strict = ("-std=c99", "-pedantic", "-Werror", "-fopenmp", "-fsyntax-only")
        run("cc", *strict, f"-I{ROOT}/include", "example.c")


def test_other_readkv_commands_have_valid_options():
    lines = [
        line
        for page in PAGES
        for *_, text in find_blocks(page, "", "sh")
        for line in re.findall(r"^(?:\w+=\S+ )*readkv (.*)", text.replace("\\\n", ""), re.MULTILINE)
    ]
    assert lines
    for line in lines:
        assert make_parser().parse_args(shlex.split(line, comments=True)).run


def test_documented_options_are_in_the_help(capsys):
    sections = re.split(r"^## readkv ", (ROOT / "docs/commands.md").read_text(), flags=re.MULTILINE)
    assert sections[1:]
    for section in sections[1:]:
        command, _, text = section.partition("\n")
        with pytest.raises(SystemExit):
            make_parser().parse_args([command, "--help"])
        options = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
        assert set(re.findall(r"`(--[\w-]+)`", text)) <= options, command


def find_anchors(page):
    tokens = MarkdownIt().parse(page.read_text())
    titles = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    children = [child for token in PAGES[page] for child in token.children or []]
    links = [child.attrs.get("href") or child.attrs.get("src") for child in children]
    broken = []
    for link in filter(lambda link: link and "://" not in link, links):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken.append(link)
    assert not broken


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page for page in PAGES if page.startswith("docs/") and f"({page})" not in readme]
