"""Generates docs/reference from the code. To change a page, change the docstring or description behind it."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "docs" / "reference"
