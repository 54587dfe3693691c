"""`pip install` of a git URL."""

import os
import shutil

import pytest

from commands import run
from user import ROOT, check_decodes_and_emits_ptx, create_environment, pip


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A repository of the working tree, with its uncommitted changes."""
    directory = tmp_path_factory.mktemp("repository")
    names = run("git", "-C", ROOT, "ls-files", "-zco", "--exclude-standard").stdout.split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in ("init", "add --all", "commit --no-gpg-sign --message snapshot"):
        run(*git, *command.split())
    return f"git+{directory.as_uri()}"


def test_missing_build_packages_are_named(url, tmp_path):
    """CMake is made to look for programs and headers in an empty directory."""
    hidden = [f"-Ccmake.define.CMAKE_FIND_ROOT_PATH={tmp_path}"]
    hidden += [f"-Ccmake.define.CMAKE_FIND_ROOT_PATH_MODE_{x}=ONLY" for x in ("PROGRAM", "INCLUDE")]
    process = pip(create_environment(tmp_path / "new"), "install", url, *hidden, check=False)
    assert process.returncode == 1
    named = process.stderr.partition("apt-get install")[2].splitlines()[0].split()
    assert {"clang-22", "llvm-22-dev", "libmlir-22-dev", "libeigen3-dev"} <= set(named)
    assert "libgtest-dev" not in named


def test_pip_configures_with_clang_and_generates_the_dialect(url, tmp_path):
    """All of an installation but the compiling, which takes minutes."""
    python, build = create_environment(tmp_path / "new"), tmp_path / "build"
    only = ("-Cbuild.targets=readkv-headers", "-Cinstall.components=licenses")
    pip(python, "install", "--no-deps", url, f"-Cbuild-dir={build}", *only)
    assert (build / "include/readkv/Dialect/Ops.h.inc").exists()
    assert "clang++-22" in (build / "compile_commands.json").read_text()
    assert list(python.parents[1].rglob("licenses/LLVM.txt"))
    assert os.access(python.with_name("readkv-opt"), os.X_OK)


@pytest.mark.full_install
def test_pip_builds_a_package_that_works(url, tmp_path):
    check_decodes_and_emits_ptx(create_environment(tmp_path / "new", url))
