"""Plugins that a test writes."""

import sys
from importlib import invalidate_caches
from uuid import uuid4


def write_plugin(folder, monkeypatch, source):
    """Writes a module to the folder, which becomes the current one. Returns the module's name."""
    name = f"plugin_{uuid4().hex}"
    (folder / f"{name}.py").write_text(f"from anabranch.plugin import *\n{source}\n")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    invalidate_caches()
    return name
