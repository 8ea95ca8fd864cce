"""Keywords find a word in its other forms, and copies of a text are one hit."""

import pytest

from tests.gateway.notes.helpers import found, indexed

pytestmark = pytest.mark.slow

NOTES = {
    "1.md": "Новый договор с поставщиком подписан, и отчёт о продажах лежит в бухгалтерии.",
    "2.md": "보고서를 회의실에 두었고 어제 집에서 계약서를 읽었습니다.",
    "3.md": "新しいプリンタードライバーのガイドを読んでください。",
    "4.md": "ﾊﾞｯｸｱｯﾌﾟは毎晩です。",
    "5.md": "Die Verträge für die Häuser liegen bei den Rechnungen im Keller.",
    "6.md": "Les chevaux sont dans les écuries derrière la maison depuis hier.",
    "7.md": "The builds were failing until the release engineers renamed them to сборка.",
    "8.md": "ฉันชอบทำอาหารไทย",
}


@pytest.fixture(scope="module")
async def reader(shared_stack, embeddings_server):
    embeddings_server.clear()
    reader = shared_stack.user()
    await indexed(reader, NOTES)
    return reader


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("поставщики", "1.md"),
        ("новая", "1.md"),
        ("ОТЧЕТЫ", "1.md"),
        ("보고서", "2.md"),
        ("회의실은", "2.md"),
        ("집", "2.md"),
        ("ｶﾞｲﾄﾞ", "3.md"),
        ("ドライバー", "3.md"),
        ("バックアップ", "4.md"),
        ("Vertrag", "5.md"),
        ("Rechnung", "5.md"),
        ("cheval", "6.md"),
        ("fails", "7.md"),
        ("сборки", "7.md"),
        ("ไทย", "8.md"),
    ],
)
async def test_a_word_is_found_in_another_form(reader, query, path):
    assert (await found(reader, query, mode="keywords"))[:1] == [path]


@pytest.mark.parametrize("query", ["и в с", "die bei den", "the to"])
async def test_stop_words_match_nothing(reader, query):
    assert await found(reader, query, mode="keywords") == []


@pytest.mark.parametrize("mode", ["hybrid", "keywords", "vectors"])
async def test_copies_of_a_paragraph_are_one_hit(user, embeddings, mode):
    paragraph = "Refunds are paid within ten days of the parcel's return."
    many = "".join(f"# Copy {number}\n\n{paragraph}\n\n" for number in range(45))
    others = {f"other{n}.md": f"Refunds of kind {n} need a form that the shop hands out." for n in range(4)}
    await indexed(user, {"a.md": paragraph, "b.md": paragraph.replace(" of", "\nof"), "c.md": many} | others)
    first, *rest = (await user.get("/v1/search", q="refunds paid parcel", limit=5, mode=mode))["items"]
    assert sorted([first["path"], *first["also_in"]]) == ["a.md", "b.md", "c.md"]
    assert sorted(hit["path"] for hit in rest) == list(others)


async def test_short_texts_are_not_taken_for_copies(user, embeddings):
    await indexed(user, {"a.md": "# Ann\nOn leave.\n# Bo\nOn leave."})
    assert len(await found(user, "leave")) == 2


async def test_front_matter_is_not_searched(user, embeddings):
    front = "---\ntitle: Billing\nurl: https://help.example.com/refunds\nauthor: Quill\n---\n"
    await indexed(user, {"a.md": f"{front}Refunds reach your card within five working days."})
    for query in ("refunds", "billing"):
        assert await found(user, query, "text") == [
            "# Billing\n\nRefunds reach your card within five working days."
        ]
    assert await found(user, "Quill", mode="keywords") == []
