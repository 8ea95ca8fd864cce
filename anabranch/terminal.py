"""Terminal input and output for the commands. Results go to stdout and status messages to stderr."""

import os
import re
import shlex
import signal
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import typer

# Control characters but tab and line feed, and the surrogates that stand for a file name's stray bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def plain(text: str) -> str:
    """Replaces control characters, so that untrusted text cannot inject terminal escape sequences."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r", ""))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def own_command() -> str:
    """Return the command that runs this program in a terminal where its environment is not active."""
    script = Path(sys.executable).with_name("anabranch")
    return shlex.quote(str(script)) if script.exists() else shlex.join([sys.executable, "-m", "anabranch"])


def show(text: str = "", *, end: str = "\n") -> None:
    try:
        typer.echo(plain(text) + end, nl=False)
    except BrokenPipeError:
        # Or Python would flush into the closed pipe again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def remark(text: str = "", *, end: str = "\n") -> None:
    typer.secho(plain(text) + end, nl=False, err=True, dim=True)


def warn(text: str) -> None:
    typer.secho(plain(text), err=True, fg="red")


def is_interactive() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def confirm(question: str) -> bool:
    """Asks a yes/no question on the terminal. Any answer other than yes counts as no."""
    # What was typed before the question was shown is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    typer.secho(f"{plain(question)} [y/N] ", nl=False, err=True, bold=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


@contextmanager
def stop_signals_interrupt() -> Iterator[None]:
    """Let a `kill` or a closed terminal raise KeyboardInterrupt, as Ctrl-C does."""

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    previous = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number, handler in previous.items():
        under_nohup = number == signal.SIGHUP and handler == signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def ignore_stop_signals() -> None:
    """Ignore stop signals until `stop_signals_interrupt` ends, so that a clean-up is not cut short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
