"""Headless Chromium, for the report's browser test and its screenshot."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
_OFFLINE_OPTIONS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def run_chromium(page: Path, *options: str) -> str:
    """Open the file `page` with the command-line `options`, and return Chromium's stdout."""
    root_options = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            CHROMIUM or "chromium",
            *_OFFLINE_OPTIONS,
            *root_options,
            f"--user-data-dir={profile}",
            *options,
        ]
        command.append(page.absolute().as_uri())
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=180
        ).stdout
