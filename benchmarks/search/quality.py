"""nDCG@10 of search and of each of its halves. A question has one right note."""

import json
import math
import random
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bs4 import BeautifulSoup

from benchmarks.search.rig import import_notes, open_rig
from tests.support.client import Client

# A question, and the number of its passage.
Questions = list[tuple[str, int]]


@dataclass
class Corpus:
    passages: list[str]
    question_sets: dict[str, Questions]


def xquad(folder: Path) -> Iterator[Corpus]:
    passages, questions = {}, {}
    for language in ("en", "zh"):
        articles = json.loads((folder / f"xquad.{language}.json").read_bytes())["data"]
        paragraphs = [each for article in articles for each in article["paragraphs"]]
        passages[language] = [each["context"] for each in paragraphs]
        questions[language] = [(qa["question"], n) for n, each in enumerate(paragraphs) for qa in each["qas"]]
    chance = random.Random(0)
    mistyped = [(_mistyped(text, chance), number) for text, number in questions["en"][::3]]
    yield Corpus(passages["en"], {"XQuAD, English": questions["en"], "XQuAD, English, mistyped": mistyped})
    yield Corpus(passages["zh"], {"XQuAD, Chinese": questions["zh"]})


def debian_faq(folder: Path) -> Iterator[Corpus]:
    """A section's title is the question, and its text without the title is the note."""
    for language, pages in (
        ("English", "*.en"),
        ("German", "de/*"),
        ("Russian", "ru/*"),
        ("Chinese", "zh-cn/*"),
    ):
        passages, questions = [], []
        for page in sorted(folder.glob(f"{pages}.html")):
            # From the last, so that a section is left without its subsections.
            for section in reversed(BeautifulSoup(page.read_bytes(), "html.parser").select("div.section")):
                title = section.extract().select_one(".titlepage").extract().get_text()
                if len(text := " ".join(section.get_text().split())) > 40:
                    questions.append((" ".join(title.split()[1:]), len(passages)))
                    passages.append(text)
        if passages:
            yield Corpus(passages, {f"Debian FAQ, {language}": questions})


async def measure(xquad_folder: Path | None, faq_folder: Path | None, model: str | None) -> None:
    corpora = [
        *(xquad(xquad_folder) if xquad_folder else []),
        *(debian_faq(faq_folder) if faq_folder else []),
    ]
    print("| Data | Questions | Keywords | Vectors | Both |\n|---|---|---|---|---|")
    async with open_rig(**{"embedding_model": model} if model else {}) as rig:
        for corpus in corpora:
            user = rig.cluster.user()
            await import_notes(user, {_path(number): text for number, text in enumerate(corpus.passages)})
            for name, questions in corpus.question_sets.items():
                scores = [await _ndcg(user, questions, mode) for mode in ("keywords", "vectors", "hybrid")]
                print(
                    f"| {name} | {len(questions):,} | {' | '.join(f'{each:.3f}' for each in scores)} |",
                    flush=True,
                )


async def _ndcg(user: Client, questions: Questions, mode: str) -> float:
    gains = []
    for question, number in questions:
        found = await user.get("/v1/search", q=question, limit=10, mode=mode)
        assert found["mode"] == mode
        paths = [hit["path"] for hit in found["items"]]
        gains.append(1 / math.log2(paths.index(_path(number)) + 2) if _path(number) in paths else 0)
    return statistics.mean(gains)


def _path(number: int) -> str:
    return f"p{number:04}.md"


def _mistyped(text: str, chance: random.Random) -> str:
    """Swaps two letters in three of five long words."""

    def swap(match: re.Match[str]) -> str:
        word, at = match[0], chance.randrange(1, len(match[0]) - 2)
        return word[:at] + word[at + 1] + word[at] + word[at + 2 :] if chance.random() < 0.6 else word

    return re.sub(r"[A-Za-z]{5,}", swap, text)
