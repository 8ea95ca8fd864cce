"""Columns, running headers, and tables with few rules."""

import pytest
from PIL import Image, ImageDraw, ImageFont
from reportlab.platypus import PageBreak, Paragraph, Table

from indexer.files.page_order import PAGES_AT_ONCE
from tests.indexer.documents import drawn_pdf, flowed_pdf, picture, saved, text, typed

pytestmark = pytest.mark.slow

SITES = [
    ["Site", "Vans", "Bikes"],
    ["Alder", "4", "2"],
    ["Birch", "", "30"],
    ["Cedar", "1", "9"],
    ["Elm", "3", "5"],
]
LEFT = [
    "Drivers who work at night are given",
    "a meal and a bed at the depot, as",
    "long as they have asked for both",
    "before the middle of the day.",
]
RIGHT = [
    "Parcels that nobody has fetched go",
    "back to their sender after a week,",
    "and the postage is added to the",
    "next bill that the sender gets.",
]


def rows_of(found):
    return [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in found.split("\n") if "---" not in line
    ]


@pytest.mark.parametrize(
    "rules",
    [
        [("BOX", (0, 0), (-1, -1)), ("LINEAFTER", (0, 0), (-1, -1)), ("LINEBELOW", (0, 0), (-1, 0))],
        [("LINEBEFORE", (0, 0), (-1, -1)), ("BOX", (0, 0), (-1, -1)), ("BOX", (0, 1), (-1, 2))],
        [("GRID", (0, 1), (-1, -1))],
        [("LINEBELOW", (0, 0), (-1, -1))],
    ],
    ids=["columns", "bands", "header above", "rows"],
)
@pytest.mark.parametrize("width", [None, 90])
def test_a_table_has_the_same_rows_whichever_rules_it_has(rules, width):
    table = Table(SITES, colWidths=width, style=[(*rule, 1, "black") for rule in rules])
    assert rows_of(text("a.pdf", flowed_pdf(table))) == SITES


def test_a_title_in_a_table_s_frame_is_no_part_of_its_header():
    rules = [("BOX", (0, 0), (-1, -1), 1, "black"), ("GRID", (0, 2), (-1, -1), 1, "black")]
    title, table = text("a.pdf", flowed_pdf(Table([["Fleet"], *SITES], 90, style=rules))).split("\n\n")
    assert (title, rows_of(table)) == ("Fleet", SITES)


def test_cells_that_only_wrap_are_one_row():
    rows = [["Nights", "Parcels"], [" ".join(LEFT), " ".join(RIGHT)]]
    cells = [[Paragraph(cell) for cell in row] for row in rows]
    table = Table(cells, colWidths=170, style=[("GRID", (0, 0), (-1, -1), 1, "black")])
    assert rows_of(text("a.pdf", flowed_pdf(table))) == rows


def test_columns_that_are_drawn_line_by_line_are_read_one_after_the_other():
    def page(canvas):
        for number, (left, right) in enumerate(zip(LEFT, RIGHT, strict=True)):
            canvas.drawString(72, 600 - 14 * number, left)
            canvas.drawString(310, 600 - 14 * number, right)

    assert text("a.pdf", drawn_pdf(page)).split("\n") == LEFT + RIGHT


def test_a_label_stays_beside_its_value():
    rows = [list(row) for row in zip(["Nights", "Meals", "Beds", "Notice"], LEFT, strict=True)]
    assert text("a.pdf", flowed_pdf(Table(rows))).split() == " ".join(map(" ".join, rows)).split()


def test_a_scan_s_columns_are_read_one_after_the_other():
    scan = Image.new("RGB", (900, 450), "white")
    for left, lines in ((20, LEFT), (470, RIGHT)):
        ImageDraw.Draw(scan).text(
            (left, 40), "\n".join(lines), "black", ImageFont.load_default(24), spacing=12
        )
    assert text("a.png", saved(scan, "PNG")).split() == " ".join(LEFT + RIGHT).split()


@pytest.mark.parametrize("angle", [90, 270])
def test_a_scan_on_its_side_is_turned_upright(angle):
    scan = picture("\n".join(LEFT)).rotate(angle, expand=True)
    assert text("a.png", saved(scan, "PNG")).split() == " ".join(LEFT).split()


def test_a_value_set_between_two_rows_is_in_both():
    rows = [["Site", "Vans", "Bikes"], ["Alder", "4\n7", "2\n9"]]
    table = Table(
        rows, style=[("GRID", (0, 0), (-1, -1), 1, "black"), ("VALIGN", (0, 0), (-1, -1), "MIDDLE")]
    )
    assert rows_of(text("a.pdf", flowed_pdf(table)))[1:] == [["Alder", "4", "2"], ["Alder", "7", "9"]]


def test_a_table_s_header_is_copied_past_a_footnote():
    note = Paragraph("* Counted on the first Monday of each month.")
    file = flowed_pdf(Table(SITES[:3]), note, PageBreak(), Table(SITES[3:]))
    assert rows_of(text("a.pdf", file).split("\n\f\n")[1]) == [SITES[0], *SITES[3:]]


def framed(header, footer, *lines):
    def draw(canvas):
        canvas.drawString(72, 815, header)
        canvas.drawString(280, 30, footer)
        canvas.translate(0, -100)
        typed(*lines)(canvas)

    return draw


@pytest.mark.parametrize("footer", ["{}", "Page {} of 33", "- {} -"])
def test_a_running_header_is_kept_once_and_splits_no_sentence(footer):
    bodies = [["Claims are paid within a period of"], ["30 days. Ask the office."]]
    bodies += [["Nothing else applies."]] * (PAGES_AT_ONCE - 1)
    file = drawn_pdf(*(framed("Handbook", footer.format(n), *body) for n, body in enumerate(bodies, 1)))
    assert text("a.pdf", file).split("\n\f\n") == [
        "Handbook\n\nClaims are paid within a period of 30 days.",
        "Ask the office.",
        *["Nothing else applies."] * (PAGES_AT_ONCE - 1),
    ]


def test_a_header_that_differs_by_a_number_stays_on_its_page():
    file = drawn_pdf(*(framed(f"Invoice {number}", "", "Pay in May.") for number in range(1, 5)))
    assert text("a.pdf", file).split("\n\f\n") == [f"Invoice {n}\n\nPay in May." for n in range(1, 5)]
