"""`anabranch dev` and the commands that find it, over two runs: a first one, and one after SIGKILL."""

import asyncio
import signal

import pytest
from openai import AsyncOpenAI

from anabranch.local.process import is_alive
from anabranch.testing.scripted_model import ScriptedModel
from tests.anabranch.running import Shell

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a user's 项目")
    # The user's own code, which the services must not import in place of theirs.
    (folder / "shared.py").write_text("raise SystemExit('imported the wrong module')")
    return Shell(folder, ANABRANCH_MAX_NOTE_BYTES="10000")


@pytest.fixture(scope="module")
async def first_run(shell):
    async with shell.dev() as dev:
        yield dev


@pytest.fixture(scope="module")
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
async def chat(shell, first_run):
    return (await shell.call("ask", "Remember me")).stderr.split("--chat ")[1].strip()


@pytest.fixture(scope="module")
async def dev(shell, first_run, chat, model):
    """The second run: on the same port, with a model and notes, and no way to get the embedder."""
    first_run.kill()
    await first_run.ended()
    shell.env |= {"ANABRANCH_MODEL": "scripted", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
    shell.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(shell.folder / "no-models")}
    (shell.folder / "notes").mkdir()
    (shell.folder / "notes/herons.md").write_text("Herons stand still.")
    async with shell.dev("--notes", "notes", port=first_run.url.rpartition(":")[2]) as dev:
        yield dev


@pytest.mark.usefixtures("first_run")
class TestFirstRun:
    @pytest.mark.parametrize(
        ("question", "answer", "source"),
        [
            ("What is an anabranch?", "leaves a river", "what-is-an-anabranch.md"),
            ("泡绿茶的水温", "八十度", "泡绿茶.md"),
        ],
    )
    async def test_the_first_question_has_an_answer(self, shell, question, answer, source):
        asked = await shell.call("ask", question)

        assert asked.returncode == 0, asked.stderr
        assert "→ search_notes" in asked.stderr
        assert answer in asked.stdout
        assert f"Sources:\n  {source}\n" in asked.stdout

    async def test_openais_client_can_ask_it(self, first_run):
        async with AsyncOpenAI(base_url=f"{first_run.url}/v1", api_key=first_run.key) as client:
            response = await client.responses.create(model="default", input="What is an anabranch?")

        assert "leaves a river" in response.output_text

    async def test_a_second_dev_is_refused_and_harms_nothing(self, shell, first_run):
        second = await shell.call("dev")

        assert second.returncode == 1
        assert f"already running on {shell.data}, at {first_run.url}" in second.stderr
        assert all(map(is_alive, first_run.children))

    async def test_sync_goes_on_past_bad_files_and_prunes_only_what_is_gone(
        self, shell, tmp_path, monkeypatch
    ):
        monkeypatch.setitem(
            shell.env, "ANABRANCH_API_KEY", (await shell.call("keys", "create", "ada")).stdout.strip()
        )
        files = {
            "a #1?.MD": "Otters hold hands.",
            "b.txt": "Gone soon.",
            "c.md": "Kept.",
            "d.md": "Kept too.",
        }
        for name, text in (files | {"broken.pdf": "%PDF-1.7 and no more", "big.md": "x" * 5_000_000}).items():
            (tmp_path / name).write_text(text)

        first = await shell.call("notes", "sync", tmp_path)

        assert first.returncode == 1
        assert [line.split(":")[0] for line in first.stderr.splitlines()] == [
            "2 problems",
            "  big.md",
            "  broken.pdf",
        ]
        assert "1 uploaded, 4 unchanged" in (await shell.call("notes", "sync", tmp_path)).stdout
        assert "a #1?.MD" in (await shell.call("ask", "otters")).stdout

        for name in ("b.txt", "big.md", "broken.pdf"):
            (tmp_path / name).unlink()
        (tmp_path / "c.md").write_text("Changed.")
        (tmp_path / "empty").mkdir()

        assert (
            "nothing was pruned" in (await shell.call("notes", "sync", tmp_path / "empty", "--prune")).stderr
        )
        second = await shell.call("notes", "sync", tmp_path, "--prune")

        assert (second.returncode, second.stdout) == (0, "Notes: 1 uploaded, 2 unchanged, 2 deleted.\n")


class TestAfterSigkill:
    async def test_the_key_the_chat_and_the_notes_are_kept(self, shell, first_run, dev, chat, model):
        assert not any(map(is_alive, first_run.children))
        assert dev.key == first_run.key
        assert "goroutine" in (await dev.get("/v1/notes/go-tips.md"))["text"]

        assert (await shell.call("ask", "--chat", chat, "Again")).stdout == "echo: Again\n"
        assert model.requests[-1].body["messages"][1]["content"] == "Remember me"

    async def test_notes_are_found_without_the_embedder(self, dev):
        assert "Only keywords find 1 note until the embedder works" in dev.output
        assert (await dev.get("/v1/search?q=herons"))["items"][0]["path"] == "herons.md"

    async def test_ctrl_c_in_ask_reaches_the_model(self, shell, dev, model):
        model.script(["Once upon", asyncio.Event()])
        ask = shell.start("ask", "A story")
        await ask.prints("Once upon")

        ask.send_signal(signal.SIGINT)

        assert await ask.ended() == 130
        assert "Aborted." in ask.output
        await asyncio.wait_for(model.requests[-1].closed.wait(), 5)

    async def test_ask_outlives_its_gateway(self, shell, dev, model):
        model.script(["One,\u2028", go_on := asyncio.Event(), "two."])
        ask = shell.start("ask", "Count")
        await ask.prints("One,")

        dev.service("gateway").kill()
        go_on.set()

        assert await ask.ended() == 0
        assert ask.output.startswith("One,\u2028two.\n")

    async def test_ctrl_c_leaves_no_process(self, dev):
        family = dev.family()

        dev.send_signal(signal.SIGINT)

        assert await dev.ended() == 0
        assert len(family) >= 5
        assert not any(map(is_alive, family))
