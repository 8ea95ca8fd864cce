"""How often a small real model answers questions on this manual rightly, with the manual as its notes.

    .venv/bin/python -m benchmarks.docs_questions [--part tuning] [--agents default search-first]

The questions and the patterns that a right answer must match are model-labelled. Try a new prompt on
the tuning part, and report the other.
"""

import argparse
import asyncio
import re
import tempfile
from pathlib import Path

from anabranch.local.ports import free_port
from benchmarks.search.rig import import_notes
from shared.db.migrate import migrate
from tests.support.client import JWT_SECRET, Client
from tests.support.processes import Cluster
from tests.support.real_model import CONTEXT_WINDOW, LlamaServer
from tests.support.servers import running_servers

_DOCS = Path(__file__).parents[1] / "docs"
_QUESTIONS = Path(__file__).with_suffix(".tsv")
_SETTINGS = f"""
[models.granite]
context_window = {CONTEXT_WINDOW}
max_output_tokens = 120
[agents.search-first]
search_first = true
"""


def manual() -> dict[str, str]:
    """Returns the text of each page, by its path within docs/."""
    pages = sorted(_DOCS.rglob("*.md"))
    return {page.relative_to(_DOCS).as_posix(): page.read_text(encoding="utf-8") for page in pages}


def questions_of(part: str) -> dict[str, str]:
    """Returns the pattern that a right answer must match, by question."""
    rows = [line.split("\t") for line in _QUESTIONS.read_text().splitlines()]
    return {question: pattern for its_part, question, pattern in rows if its_part == part}


async def measure(part: str, agents: list[str], folder: Path, llama: LlamaServer) -> None:
    questions = questions_of(part)
    (folder / "anabranch.toml").write_text(_SETTINGS)
    with running_servers() as servers:
        await migrate(servers.postgres_url)
        async with Cluster(
            folder,
            database_url=servers.postgres_url,
            redis_url=servers.redis_url,
            indexer_url=f"http://127.0.0.1:{free_port()}",
            jwt_secret=JWT_SECRET,
            openai_base_url=f"{llama.url}/v1",
        ) as cluster:
            cluster.http.timeout = 600
            await cluster.start("gateway", "worker", "indexer")
            user = cluster.user()
            await import_notes(user, manual())
            for agent in agents:
                outcomes = [await _ask(user, agent, *each) for each in questions.items()]
                searched, right = map(sum, zip(*outcomes, strict=True))
                print(f"{agent}: searched for {searched} and was right on {right} of {len(outcomes)}\n")


async def _ask(user: Client, agent: str, question: str, pattern: str) -> tuple[bool, bool]:
    """Returns whether the notes were searched, and whether the answer is right."""
    turn = await user.ask(question, agent=agent)
    searched = any(call["name"] == "search_notes" for call in turn.of("tool_call_start"))
    is_right = bool(re.search(pattern, turn.answer, re.IGNORECASE | re.DOTALL))
    print(f"{'right' if is_right else 'wrong'}, {searched=}: {question} {turn.answer!r}", flush=True)
    return searched, is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--part", choices=["tuning", "held out"], default="held out")
    parser.add_argument("--agents", nargs="+", default=["default", "search-first"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        llama = LlamaServer(Path(folder))
        try:
            llama.start()
            asyncio.run(measure(options.part, options.agents, Path(folder), llama))
        finally:
            llama.stop()


if __name__ == "__main__":
    main()
