"""Regenerate docs/report.png, a screenshot of the default scenario's report. Needs Chromium."""

import argparse
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

import edgesim
from tools.docs.browser import run_chromium

IMAGE_PATH = Path(__file__).parents[2] / "docs/report.png"
_HIDE_AFTER_FIRST_CHART = "<style>#trade-off ~ * { display: none }</style>"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        edgesim.run("default", out=directory)
        page, screenshot = Path(directory, "report.html"), Path(directory, "screenshot.png")
        page.write_text(page.read_text("utf-8") + _HIDE_AFTER_FIRST_CHART, "utf-8")
        run_chromium(
            page,
            "--window-size=1000,1600",
            "--force-device-scale-factor=1.5",
            f"--screenshot={screenshot}",
        )
        image = Image.open(screenshot).convert("RGB")
    content_box = ImageOps.invert(image).getbbox()
    assert content_box
    _, top, _, bottom = content_box
    cropped = image.crop((0, 0, image.width, bottom + top))  # Equal top and bottom margins.
    cropped.quantize(256, Image.Quantize.MEDIANCUT).save(IMAGE_PATH, optimize=True)


if __name__ == "__main__":
    main()
