"""Search with the default model."""

import pytest

from indexer.embedding.local import LocalEmbedder
from shared.settings import Settings
from tests.gateway.notes.helpers import add_indexer, found, indexed
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

NOTES = {
    "pets.md": "Our cat sleeps all day and purrs when she is fed.",
    "car.md": "The brakes were replaced in March, and the tyres are worn.",
    "rank.md": "我们最近配置的精排模型是bge",
    "recall.md": "召回阶段使用向量检索，排序放在后面，力求精确。",
    "trip.md": "周末带小猫去杭州看西湖。",
    "ru.md": "Отчёт о продажах за третий квартал готов.",
}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, tmp_path_factory):
    settings = await new_settings(**stack_settings(scripted_model), data_dir=tmp_path_factory.mktemp("data"))
    async with Stack(settings) as stack:
        await stack.add_gateway()
        indexer = await add_indexer(stack)

        async def has_loaded():
            return (await stack.http.get(f"{indexer.url}/readyz")).json()["checks"]["embedder"] == "ok"

        await eventually(has_loaded, seconds=170)
        yield stack


@pytest.fixture(scope="module")
async def reader(shared_stack):
    reader = shared_stack.user()
    await indexed(reader, NOTES)
    return reader


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("What does the kitten do?", "pets.md"),
        ("vehicle repairs", "car.md"),
        ("精排", "rank.md"),
        ("猫", "trip.md"),
        ("ＢＧＥ", "rank.md"),
        ("квартал", "ru.md"),
    ],
)
async def test_the_right_note_comes_first(reader, query, path):
    assert (await found(reader, query))[0] == path


@pytest.mark.parametrize(
    ("query", "weak"),
    [
        ("What does the kitten do?", False),
        ("精排模型是什么", False),
        ("quarterly sales report", False),
        ("world cup winner", True),
        ("Who won the world cup in 1998?", True),
        ("明天北京的天气怎么样", True),
    ],
)
async def test_matches_are_called_weak_when_the_notes_have_nothing(reader, query, weak):
    assert (await reader.get("/v1/search", q=query))["weak"] is weak


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("What does the kitten do?", "pets.md"),
        ("vehicle repairs", "car.md"),
        ("sales report", "ru.md"),
        ("kitten", "pets.md"),
    ],
)
async def test_vectors_find_a_note_that_shares_no_word_with_the_query(reader, query, path):
    assert await found(reader, query, mode="keywords") == []
    assert (await found(reader, query, mode="vectors"))[0] == path


async def test_the_exact_name_comes_first_among_200_notes_alike(user):
    words = ["max", "min", "retry", "count", "delay", "queue"]
    names = [f"{a}_{b}_{c}" for a in words for b in words for c in words]
    await indexed(user, {f"t{n}.md": f"Ticket OPS-{4000 + n}: raise {names[n]}." for n in range(200)})
    for number in (117, 15, 199):
        name = names[number]
        for query in (
            f"OPS-{4000 + number}",
            f"{4000 + number}",
            name,
            f"why did they want to alter {name} now?",
        ):
            assert (await found(user, query))[0] == f"t{number}.md", query


async def test_the_end_of_a_long_note_is_found(user):
    filler = "The committee met again and went over the minutes. " * 100
    await indexed(user, {"long.md": f"{filler}\n\n{filler[:900]}\n\n## Aside\nWhales sing to find a mate."})
    assert "Whales" in (await found(user, "noises of marine mammals", "text"))[0]


async def test_text_beyond_the_model_s_window_counts():
    embedder = LocalEmbedder(Settings())
    await embedder.load()
    # The start alone is over the window of 512 tokens.
    start, whales = "1, " * 300, "Whales sing to find a mate. " * 30
    query, without, whole = await embedder.passages(["whales", start, start + whales], None)
    await embedder.close()
    assert whole @ query > without @ query + 0.1
