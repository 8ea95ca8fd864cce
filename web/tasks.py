"""Builds the console and runs npm, on a Node that it finds or installs.

    python web/tasks.py console     build the console if its sources changed
    python web/tasks.py types       generate the client's types from the gateway's OpenAPI document
    python web/tasks.py package     pack the client into dist/, as the file that npm would publish
    python web/tasks.py npm ARGS    run npm in web/, with the lint and test tools installed

`npm run dev` serves the console with live reload, against the gateway at ANABRANCH_URL. The client's types
are not committed, so generate them before you open an editor.

It also runs inside a wheel's build, which has none of the project's dependencies but py-rattler.
"""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

WEB = Path(__file__).resolve().parent
BUILT_FILES = WEB.parent / "gateway" / "static"
LOCK_FILE = WEB / "package-lock.json"
OPENAPI_FILE = WEB / "schema" / "openapi.json"
TYPES_FILE = WEB / "client" / "src" / "schema.ts"
SOURCE_FOLDERS = (WEB / "client" / "src", WEB / "console")


def path_has_node() -> bool:
    """Whether the PATH has npm, and a Node that Vite runs on."""
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    answer = subprocess.run(["node", "--version"], capture_output=True, text=True, timeout=30)
    # A version manager's shim fails when it has no version chosen.
    if answer.returncode != 0:
        return False
    version = tuple(int(part) for part in answer.stdout.removeprefix("v").split(".")[:2])
    return (20, 19) <= version < (21, 0) or version >= (22, 12)


def install_node() -> Path:
    # In a wheel's build the project is not installed yet.
    sys.path.insert(0, str(WEB.parent))
    from anabranch.local.conda import conda_prefix

    return conda_prefix("nodejs 22.*") / "bin"


def npm(*arguments: str) -> None:
    path = os.environ["PATH"]
    if not path_has_node():
        path = f"{install_node()}{os.pathsep}{path}"
    subprocess.run(["npm", *arguments], cwd=WEB, env={**os.environ, "PATH": path}, check=True)


def fingerprint(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(bytes(file.relative_to(WEB)) + file.read_bytes())
    return digest.hexdigest()[:16]


def install_packages(*, with_tools: bool) -> None:
    """Install what the lock names. A build alone leaves out the lint and test tools, which are most of it."""
    lock = fingerprint([LOCK_FILE])
    everything = WEB / "node_modules" / f".all-{lock}"
    wanted = everything if with_tools else WEB / "node_modules" / f".build-{lock}"
    if not (everything.exists() or wanted.exists()):
        npm("ci", "--include=dev" if with_tools else "--omit=dev", "--loglevel=error")
        wanted.touch()


def build_console() -> None:
    sources = [
        file
        for folder in SOURCE_FOLDERS
        for file in folder.rglob("*")
        if file.is_file() and file != TYPES_FILE and "node_modules" not in file.relative_to(WEB).parts
    ]
    built = BUILT_FILES / f".built-{fingerprint([LOCK_FILE, *sources])}"
    # Vite refuses a second build beside the first, and test processes start side by side.
    with Path(__file__).open() as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        if not built.exists():
            print("Building the console", file=sys.stderr)
            install_packages(with_tools=False)
            npm("run", "--silent", "build")
            built.touch()


def generate_types() -> None:
    """The result is not committed, so it cannot fall behind the gateway. The console builds without it."""
    from gateway.app import create_app
    from shared.settings import Settings

    OPENAPI_FILE.write_text(json.dumps(create_app(Settings(model="offline")).openapi()))
    install_packages(with_tools=True)
    npm("run", "--silent", "generate", "--workspace", "schema")


def pack_client() -> None:
    generate_types()
    # The compiler would leave the output of a deleted source file in place.
    if (compiled := WEB / "client" / "dist").exists():
        shutil.rmtree(compiled)
    npm("run", "--silent", "build", "--workspace", "client")
    (WEB.parent / "dist").mkdir(exist_ok=True)
    npm("pack", "--silent", "--workspace", "client", "--pack-destination", "../dist")


def main(arguments: list[str]) -> None:
    match arguments:
        case ["console"]:
            build_console()
        case ["types"]:
            generate_types()
        case ["package"]:
            pack_client()
        case ["npm", *rest]:
            install_packages(with_tools=True)
            npm(*rest)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(f"`{' '.join(failure.cmd)}` failed in {WEB}")
