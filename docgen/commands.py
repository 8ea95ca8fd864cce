"""The page of commands, from the Typer application and the makefiles."""

import inspect
import re
from typing import Any

import typer.main

from anabranch.cli import app
from docgen import ROOT
from docgen.markdown import Blocks, anchor, code, fenced, heading, section, sentences, table
from docgen.source import details


def page() -> Blocks:
    yield from section(1, "Commands", details("anabranch.cli"))
    commands = _commands("anabranch", typer.main.get_command(app))
    yield table(
        ["command", "does"],
        ([f"[{code(name)}](#{anchor(name)})", _help(each).partition("\n\n")[0]] for name, each in commands),
    )
    for name, command in commands:
        yield heading(2, code(name))
        yield fenced("sh", " ".join([name, *map(_usage, command.params)]))
        yield _help(command)
        yield table(
            ["parameter", "meaning"], ([code(_form(each)), _meaning(each)] for each in command.params)
        )
    yield heading(2, "make")
    makefiles = [
        path.read_text(encoding="utf-8") for path in [ROOT / "Makefile", *sorted(ROOT.glob("*/*.mk"))]
    ]
    yield makefiles[0].partition("\n\n")[0].replace("# ", "")
    targets = re.findall(r"^([a-z-]+):.*## (.*)", "\n".join(makefiles), re.MULTILINE)
    yield table(["target", "does"], ([code(f"make {name}"), text] for name, text in targets))


def _commands(name: str, command: Any) -> list[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        return [(name, command)]
    return [each for word, inner in command.commands.items() for each in _commands(f"{name} {word}", inner)]


def _help(command: Any) -> str:
    return inspect.cleandoc(command.help or "")


def _form(parameter: Any) -> str:
    value: str = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value.strip("[].") + ("..." if parameter.nargs == -1 else "")
    flags = " | ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _usage(parameter: Any) -> str:
    form = _form(parameter) if parameter.required else f"[{_form(parameter)}]"
    return form + ("..." if parameter.multiple else "")


def _meaning(parameter: Any) -> str:
    default = parameter.default and code(str(parameter.default))
    shown = parameter.show_default if isinstance(parameter.show_default, str) else default
    return sentences(parameter.help, f"Default: {shown}." if shown else None)
