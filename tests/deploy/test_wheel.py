"""The wheel, built from only the files that .dockerignore lets into an image's build."""

import shutil
import zipfile

import pytest

from tests.deploy.programs import ROOT, UV, output_of

pytestmark = pytest.mark.slow


def copy_build_context(folder):
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    anywhere = shutil.ignore_patterns(*(rule[3:] for rule in rules if rule.startswith("**/")))
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=anywhere)
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    assert "gateway/static" in rules
    if (folder / "gateway/static").exists():
        shutil.rmtree(folder / "gateway/static")


def test_the_wheel_has_the_console_the_client_and_every_file_of_the_services(tmp_path):
    copy_build_context(context := tmp_path / "context")
    sources = {
        str(file.relative_to(context))
        for package in ("anabranch", "agent_worker", "gateway", "indexer", "shared")
        for file in (context / package).rglob("*")
        if file.is_file() and file.name != ".gitignore"
    }

    output_of(UV, "build", "--wheel", "--build-constraints=requirements.lock", "-o", tmp_path, cwd=context)

    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    built = {"gateway/static/index.html", "anabranch-bundled/anabranch_client/__init__.py"}
    assert (sources | built) - packed == set()
