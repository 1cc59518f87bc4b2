"""Installation with pip, and use outside the checkout."""

import configparser
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.helpers import REPOSITORY_ROOT, write_file

SOURCES = ["edgesim", "predictors", "scenarios", "setup.cfg", "pyproject.toml", "README.md"]
PIP = [sys.executable, "-m", "pip"]
IGNORE_CACHES = shutil.ignore_patterns("__pycache__")
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source_directory(tmp_path):
    directory = tmp_path / "source"
    directory.mkdir()
    for name in SOURCES:
        if (REPOSITORY_ROOT / name).is_dir():
            shutil.copytree(REPOSITORY_ROOT / name, directory / name, ignore=IGNORE_CACHES)
        else:
            shutil.copy(REPOSITORY_ROOT / name, directory)
    return directory


def install_package(requirement, source_directory):
    """Install into a new directory, assert that it has every source file, and return it."""
    site = source_directory.with_name("site")
    run_command(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "edgesim"}
    for package, parent in {"edgesim": "", "predictors": "edgesim", "scenarios": "edgesim"}.items():
        for path in source_directory.glob(f"{package}/**/*.*"):
            assert (site / parent / path.relative_to(source_directory)).exists()
    return site


def test_git_install_has_every_source_file(source_directory):
    git = ["git", "-C", source_directory, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run_command(*git, *arguments)
    site = install_package(f"git+{source_directory.as_uri()}", source_directory)
    assert (site / "bin/edgesim").is_file()


def test_installed_wheel_runs_beside_a_module_named_predictors(tmp_path, source_directory):
    run_command(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source_directory)
    (wheel,) = tmp_path.glob("*.whl")
    site = install_package(wheel, source_directory)
    # Numba keys its cache on file contents, so copying it avoids a minute of compilation.
    for cache in REPOSITORY_ROOT.glob("edgesim/**/__pycache__"):
        ignore = shutil.ignore_patterns("*.pyc", "*.tmp*", "*.lock")
        if (site / cache.parent.relative_to(REPOSITORY_ROOT)).is_dir():
            shutil.copytree(cache, site / cache.relative_to(REPOSITORY_ROOT), ignore=ignore)

    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    options = {"cwd": working_directory, "env": os.environ | {"PYTHONPATH": str(site)}}
    print_path = "import edgesim.predictors.ewma as m; print(m.__file__)"
    assert run_command(sys.executable, "-c", print_path, **options).startswith(str(site))
    run_command(site / "bin/edgesim", "new", "predictors.py", **options)
    overrides = ["--set", "policies=[ewma, predictors.py:MyPredictor]", "--set", "duration=50 h"]
    command = [site / "bin/edgesim", "run", "shot-noise", *overrides, "--out", "out"]
    assert "MyPredictor" in run_command(*command, **options)
    assert (working_directory / "out/report.html").exists()


def test_every_package_is_listed():
    setup = configparser.ConfigParser()
    setup.read(REPOSITORY_ROOT / "setup.cfg")
    packages = {
        ".".join(path.parent.relative_to(REPOSITORY_ROOT).parts)
        for path in REPOSITORY_ROOT.glob("edgesim/**/__init__.py")
    }
    assert packages <= set(setup["options"]["packages"].split())


def test_importing_bare_predictors_raises():
    command = [sys.executable, "-c", "import predictors"]
    result = subprocess.run(
        command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=False
    )
    assert "edgesim.predictors" in result.stderr


def test_editing_a_kernel_file_invalidates_the_numba_cache(tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "edgesim", tmp_path / "edgesim", ignore=IGNORE_CACHES)
    write_file(
        "edgesim/kernel/probe.py",
        "from edgesim.kernel import event_queue, jit\n"
        "get = jit.entry_point(lambda: event_queue.ROOT)",
    )
    command = [sys.executable, "-B", "-c", "from edgesim.kernel.probe import get; print(get())"]
    assert run_command(*command) == "1\n"
    source = tmp_path / "edgesim/kernel/event_queue.py"
    source.write_text(source.read_text().replace("ROOT = 1", "ROOT = 2"))
    assert run_command(*command) == "2\n"
