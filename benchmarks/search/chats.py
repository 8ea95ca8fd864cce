"""How often the right chat is among the first five hits: `python -m benchmarks.search.chats`.

The questions are model-labelled, and in `chats.txt`. Each chat there is made long with exchanges about
Python's own reference. The same text is also searched as notes, one for each chat.
"""

import asyncio
import json
import random
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean

from benchmarks.report import print_table
from benchmarks.search.rig import import_notes, open_rig, wait_for_index
from tests.agent_worker.portability.helpers import claude_message, imported

_FILLER_EXCHANGES = 8
_FILLER_CHARACTERS = 600
_ASKING = (
    "Explain this part of Python: {}",
    "Can you remind me how {} works?",
    "One more question, about {}.",
)
_ROLES = {"U": "human", "A": "assistant"}


@dataclass
class Chat:
    name: str
    # Each is a sender and a text.
    messages: list[tuple[str, str]]
    # Each is a kind and a text.
    questions: list[tuple[str, str]]


def read_chats() -> list[Chat]:
    dice, chats = random.Random(0), []
    filler = [(name, part) for name in topics for part in textwrap.wrap(topics[name], _FILLER_CHARACTERS)]
    dice.shuffle(filler)
    _, *blocks = Path(__file__).with_suffix(".txt").read_text().strip().split("\n\n")
    for number, block in enumerate(blocks):
        lines = [line.split(": ", 1) for line in block.splitlines()]
        padding = []
        for name, part in (filler.pop() for _ in range(_FILLER_EXCHANGES)):
            padding += [("human", dice.choice(_ASKING).format(name)), ("assistant", part)]
        own = [(_ROLES[mark], text) for mark, text in lines if mark in _ROLES]
        start = 2 * dice.randint(0, _FILLER_EXCHANGES)
        questions = [(mark.removeprefix("Q "), text) for mark, text in lines if mark not in _ROLES]
        chats.append(Chat(f"chat {number}", [*padding[:start], *own, *padding[start:]], questions))
    return chats


def _as_export(chat: Chat) -> dict[str, object]:
    messages = [claude_message(f"{n}", sender, text, n) for n, (sender, text) in enumerate(chat.messages)]
    return {"uuid": chat.name, "name": chat.name, "chat_messages": messages}


async def measure() -> None:
    chats = read_chats()
    async with open_rig() as rig:
        await rig.cluster.start("worker")
        user = rig.cluster.user()
        job = await imported(user, json.dumps([_as_export(chat) for chat in chats]).encode())
        assert job["counts"]["chats"] == len(chats), job
        await user.get("/v1/search", q="first", **{"in": "chats"})
        await wait_for_index(user)
        texts = {f"{chat.name}.md": "\n\n".join(text for _, text in chat.messages) for chat in chats}
        await import_notes(user, texts)

        found: dict[str, list[list[bool]]] = defaultdict(list)
        for chat in chats:
            for kind, question in chat.questions:
                as_chats = await user.get("/v1/search", q=question, limit=5, **{"in": "chats"})
                as_notes = await user.get("/v1/search", q=question, limit=5)
                outcome = [
                    chat.name in [hit["title"] for hit in as_chats["items"]],
                    f"{chat.name}.md" in [hit["path"] for hit in as_notes["items"]],
                ]
                found[kind].append(outcome)
                if not outcome[0]:
                    print("missed:", question)
    found["all"] = [outcome for outcomes in found.values() for outcome in outcomes]
    print(f"{len(chats)} chats of {sum(len(chat.messages) for chat in chats)} messages")
    print_table(
        ["questions", "as chats", "as notes"],
        (
            [f"{kind} ({len(outcomes)})", *(f"{fmean(each):.2f}" for each in zip(*outcomes, strict=True))]
            for kind, outcomes in found.items()
        ),
    )


if __name__ == "__main__":
    asyncio.run(measure())
