"""Each client is packed, installed alone outside the checkout, and runs its README's example."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.deploy.programs import UV
from tests.support.node import environment_with_node

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
ANSWER = "echo: What is an anabranch?\n"
USE_CHAT = """
import { useChat } from "anabranch-client/react";

export function useFirstCall(): string | undefined {
  const call = useChat("").calls[0];
  // @ts-expect-error The types of the API came along, so this is not `any`.
  call?.nothing;
  return call?.name;
}
"""


async def run(*command, cwd, env=None):
    options = {"cwd": cwd, "env": env, "capture_output": True, "text": True, "timeout": 400}
    ended = await asyncio.to_thread(subprocess.run, command, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def example_in(readme, language):
    return re.search(rf"```{language}\n(.*?)```", readme.read_text(encoding="utf-8"), re.DOTALL)[1]


def signed_in(user):
    return {"ANABRANCH_URL": user.url, "ANABRANCH_API_KEY": user.token}


async def test_the_python_client_installs_alone_in_under_30_mb(tmp_path, user):
    source, python = ROOT / "clients" / "python", tmp_path / "venv" / "bin" / "python"
    await run(UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    # pip compiles what it installs, so the bytecode counts.
    await run(UV, "pip", "install", "--python", python, "--compile-bytecode", source, cwd=tmp_path)

    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert sum(file.stat().st_size for file in packages.rglob("*") if file.is_file()) < 30e6
    assert (packages / "anabranch_client" / "py.typed").exists()
    assert not {"anabranch", "fastapi", "cryptography"} & {each.name for each in packages.iterdir()}
    example, environment = example_in(source / "README.md", "python"), os.environ | signed_in(user)
    assert await run(python, "-I", "-c", example, cwd=tmp_path, env=environment) == ANSWER
    signing = (
        "from anabranch_client import *; Anabranch('http://a', jwt_secret='s' * 32).as_user('a').token()"
    )
    await run(python, "-I", "-c", signing, cwd=tmp_path)


async def test_the_typescript_client_installs_in_an_empty_project_with_its_types(tmp_path, user):
    environment = await asyncio.to_thread(environment_with_node) | signed_in(user)
    # A copy, since another test may be installing packages in web/.
    shutil.copytree(ROOT / "web", tmp_path / "web", ignore=shutil.ignore_patterns("node_modules", "dist"))
    await run(sys.executable, "web/tasks.py", "package", cwd=tmp_path, env=environment)
    (packed,) = tmp_path.glob("dist/*.tgz")
    with tarfile.open(packed) as archive:
        assert {name.split("/")[1] for name in archive.getnames()} == {"README.md", "package.json", "dist"}
        assert "private" not in json.load(archive.extractfile("package/package.json"))

    (app := tmp_path / "app").mkdir()
    (app / "package.json").write_text('{"type": "module"}')
    await run("npm", "install", packed, cwd=app, env=environment)
    assert not (app / "node_modules" / "react").exists()
    await run("npm", "install", "typescript@5", "@types/node@22", cwd=app, env=environment)
    (app / "main.ts").write_text(example_in(app / "node_modules/anabranch-client/README.md", "ts"))
    (app / "hook.ts").write_text(USE_CHAT)
    compile = ["node_modules/.bin/tsc", "--strict", "--module", "nodenext", "main.ts", "hook.ts"]
    await run(*compile, cwd=app, env=environment)
    assert await run("node", "main.js", cwd=app, env=environment) == ANSWER
    await run("npm", "install", "react", cwd=app, env=environment)
    await run("node", "hook.js", cwd=app, env=environment)
