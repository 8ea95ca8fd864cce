"""The notes and questions that search is measured on."""

import csv
import gzip
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bs4 import BeautifulSoup

_QUESTIONS = Path(__file__).with_name("questions")
_OPTION = re.compile(r"\n\n((?:‘-[^\n]*’\n)+)\n?(?= {5})")


@dataclass(frozen=True)
class Question:
    text: str
    # The names of the passages that answer it, each with its grade. A better answer has a higher grade.
    answers: dict[str, int]


@dataclass
class Corpus:
    name: str
    passages: dict[str, str]
    question_sets: dict[str, list[Question]]


def wget_manual(info: Path = Path("/usr/share/info/wget.info.gz")) -> Corpus:
    """Each option's entry in the manual is a passage, named by the option."""
    passages = {}
    for node in gzip.decompress(info.read_bytes()).decode().split("\x1f"):
        if re.search(r"Node: [^,]* Options,", node):
            _, *parts = _OPTION.split(node)
            for options, text in zip(parts[::2], parts[1::2], strict=True):
                name = re.search(r"--[\w.-]+|-\w+(?=’\n$)", options)[0]
                paragraphs = "\n\n".join(" ".join(each.split()) for each in text.split("\n\n"))
                passages[name] = f"# {', '.join(re.findall('‘(.*)’', options))}\n\n{paragraphs}"
    return _with_questions("Wget", passages, "wget.en.tsv")


def maintainers_guide(folder: Path = Path("/usr/share/doc/maint-guide-ru/html")) -> Corpus:
    """Each section of the Russian guide is a passage, named by its number."""
    passages = {number: f"# {title}\n\n{text}" for number, title, text in _sections(folder.glob("*.ru.html"))}
    return _with_questions("Maintainers' Guide, Russian", passages, "maint-guide.ru.tsv")


def xquad(folder: Path) -> Iterator[Corpus]:
    for code, language in (("en", "English"), ("zh", "Chinese")):
        articles = json.loads((folder / f"xquad.{code}.json").read_bytes())["data"]
        paragraphs = dict(enumerate(each for article in articles for each in article["paragraphs"]))
        asked = [
            Question(qa["question"], {str(n): 1}) for n, each in paragraphs.items() for qa in each["qas"]
        ]
        sets = {"": asked}
        if code == "en":
            chance = random.Random(0)
            sets["mistyped"] = [Question(_mistyped(each.text, chance), each.answers) for each in asked[::3]]
        yield Corpus(f"XQuAD, {language}", {str(n): each["context"] for n, each in paragraphs.items()}, sets)


def capretrieval(folder: Path) -> Iterator[Corpus]:
    """Short queries over image captions, with graded labels. Every second query is held out.

    The set is by Liyan Xu, Zhenlin Su, Mo Yu, Jiangnan Li, Fandong Meng and Jie Zhou (Findings of EMNLP
    2025), under Apache 2.0.
    """
    for code, language in (("zh", "Chinese"), ("en", "English")):
        captions, queries = (
            [json.loads(line) for line in (folder / f"{name}.{code}.jsonl").read_bytes().splitlines()]
            for name in ("candidates", "queries")
        )
        asked = [
            Question(query["query"], {each["id"]: each["score"] for each in query["positives"]})
            for query in sorted(queries, key=lambda query: query["id"])
            if query["positives"]
        ]
        passages = {caption["id"]: caption["text"] for caption in captions}
        yield Corpus(f"CapRetrieval, {language}", passages, {"tuning": asked[::2], "held out": asked[1::2]})


def debian_faq(folder: Path) -> Iterator[Corpus]:
    """A section's title is the question, and its text without the title is the passage."""
    languages = {"English": "*.en", "German": "de/*", "Russian": "ru/*", "Chinese": "zh-cn/*"}
    for language, pages in languages.items():
        if sections := list(_sections(folder.glob(f"{pages}.html"))):
            passages = {number: text for number, _, text in sections}
            asked = [Question(title, {number: 1}) for number, title, _ in sections]
            yield Corpus(f"Debian FAQ, {language}", passages, {"": asked})


def _sections(pages: Iterator[Path]) -> Iterator[tuple[str, str, str]]:
    """Yields the number, title and text of each section of a DocBook manual."""
    for page in sorted(pages):
        # From the last, so that a section is left without its subsections.
        for section in reversed(BeautifulSoup(page.read_bytes(), "html.parser").select("div.section")):
            number, *title = section.extract().select_one(".titlepage").extract().get_text().split()
            if len(text := " ".join(section.get_text().split())) > 40:
                yield number.rstrip("."), " ".join(title), text


def _with_questions(name: str, passages: dict[str, str], file: str) -> Corpus:
    sets: dict[str, list[Question]] = {"tuning": [], "held out": []}
    with (_QUESTIONS / file).open(encoding="utf-8") as lines:
        for half, answers, text in csv.reader(lines, delimiter="\t"):
            assert passages.keys() >= set(answers.split()), f"This edition of the manual lacks {answers}."
            sets[half].append(Question(text, dict.fromkeys(answers.split(), 1)))
    return Corpus(name, passages, sets)


def _mistyped(text: str, chance: random.Random) -> str:
    """Swaps two letters in three of five long words."""

    def swap(match: re.Match[str]) -> str:
        word, at = match[0], chance.randrange(1, len(match[0]) - 2)
        return word[:at] + word[at + 1] + word[at] + word[at + 2 :] if chance.random() < 0.6 else word

    return re.sub(r"[A-Za-z]{5,}", swap, text)
