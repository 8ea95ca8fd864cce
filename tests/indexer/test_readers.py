"""What each type of file says is what its text gives."""

import csv
import io
import zipfile
from datetime import date

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from lxml.etree import XMLSyntaxError
from openpyxl.comments import Comment
from reportlab.platypus import Paragraph, Table

from shared.errors import Invalid, TooLarge
from tests.gateway.notes.samples import docx as bare_docx
from tests.gateway.notes.samples import paragraph, pdf
from tests.indexer.documents import drawn_pdf, epub, flowed_pdf, picture, read, saved, scanned, text, typed

pytestmark = pytest.mark.slow

PLANS = [["Plan", "Term", "Price"], ["Basic", "month", "8"], ["", "year", "80"], ["Trial", "", "0"]]
PLANS_TEXT = """| Plan | Term | Price |
| --- | --- | --- |
| Basic | month | 8 |
| Basic | year | 80 |
| Trial |  | 0 |"""
SCRIPTS = "10<sup>6</sup> or 2<sup>n+1</sup> of H<sub>2</sub>O, at $40<sup>1</sup> on the 1<sup>st</sup>"
SCRIPTS_TEXT = "10^6 or 2^(n+1) of H₂O, at $40^1 on the 1st"


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


class TestWebPages:
    @pytest.mark.parametrize(
        ("page", "expected"),
        [
            (SCRIPTS, SCRIPTS_TEXT),
            (
                "<table><tr><th>Plan<th>Term<th>Price<tr><td rowspan=2>Basic<td>month<td>8"
                "<tr><td>year<td>80<tr><td>Trial<td hidden>x<td>0</table>",
                PLANS_TEXT,
            ),
            (
                "<ul><li><input type=checkbox checked>Done<li><input type=checkbox> Open",
                "* [x] Done\n* [ ] Open",
            ),
            ("<ol start=3><li>Lift<li>Pour", "3. Lift\n4. Pour"),
            ("No.<input value=HX-1><input type=password value=x>", "No. HX-1"),
            ("<math><mfrac><mi>a</mi><msup><mi>b</mi><mn>2</mn></msup></mfrac></math>", "$(a)/(b^2)$"),
            ("<table><tr><td><h1>Pumps</h1><p>Oil them.</table>", "# Pumps\n\nOil them."),
        ],
    )
    def test_what_is_shown_is_kept(self, page, expected):
        assert text("a.html", page) == expected

    @pytest.mark.parametrize(
        "clutter",
        [
            "<nav><a href=/>Careers</a></nav>",
            "<header><a href=/>Careers</a></header>",
            "<div class=top-menu><a href=/>Careers</a></div>",
            "<div id=cookie-banner>We use cookies.</div>",
            "<footer>Imprint</footer>",
            "<p hidden>Draft",
            "<p style='DISPLAY: none'>Draft",
            "<style>.old { display: none }</style><p class=old>Draft",
        ],
    )
    def test_menus_and_hidden_text_are_dropped(self, clutter):
        assert text("a.html", f"<body><p>Oil the pumps.</p>{clutter}") == "Oil the pumps."

    @pytest.mark.parametrize(
        "page",
        [
            "<div class=menu>Soup</div>",
            "<article><footer>Soup</footer></article>",
            "<div role=tabpanel hidden>Soup</div>",
            "<style>@media print { .a { display: none } }</style><p class=a>Soup",
            "<body style='display: none'>Soup",
        ],
    )
    def test_content_that_only_looks_like_those_is_kept(self, page):
        assert text("a.html", page) == "Soup"

    @pytest.mark.parametrize(
        ("words", "label", "encoding"),
        [("환불", "euc-kr", "cp949"), ("It’s £5", "iso-8859-1", "cp1252"), ("Łódź", "gbk", "utf-8-sig")],
    )
    def test_a_declared_charset_is_read_as_a_browser_reads_it(self, words, label, encoding):
        assert text("a.html", f"<meta charset={label}><p>{words}".encode(encoding)) == words

    def test_a_page_gives_its_canonical_link_and_title(self):
        found = read(
            "a.html", "<title>Pump\n care</title><link rel=Canonical href=https://example.com/p>Oil."
        )
        assert (found.url, found.title) == ("https://example.com/p", "Pump care")

    def test_a_few_cells_cannot_span_without_end(self):
        with pytest.raises(TooLarge):
            read("a.html", "<table><tr><td colspan=999 rowspan=0>x" + "<tr><td>y" * 1000)


class TestDocuments:
    def test_a_docx_keeps_numbers_exponents_equations_and_comments(self):
        document = docx.Document()
        document.add_heading("Tank", 0)
        document.add_paragraph("Close max_flow", "List Number")
        line = document.add_paragraph("It holds 10")
        for part in "-6":
            line.add_run(part).font.superscript = True
        document.add_comment(line.add_run(" litres."), "Ask the ferry.", author="Ops")
        equation = '<oMath xmlns="http://schemas.openxmlformats.org/officeDocument/2006/math"><r><t>q=7w</t></r></oMath>'
        document.add_paragraph("Drain ", "List Number")._p.append(parse_xml(equation))
        document.sections[0].footer.paragraphs[0].text = "Form T-9"
        assert text("a.docx", saved(document)).split("\n\n") == [
            "# Tank",
            "1. Close max_flow",
            "It holds 10^-6 litres. [Comment by Ops: Ask the ferry.]",
            "2. Drain $q=7w$",
            "Form T-9",
        ]

    def test_a_merged_cell_of_a_docx_is_in_each_of_its_rows(self):
        document = docx.Document()
        table = document.add_table(4, 3)
        table.cell(1, 0).merge(table.cell(2, 0))
        for row, values in zip(table.rows, PLANS, strict=True):
            for cell, value in zip(row.cells, values, strict=True):
                cell.text += value
        assert text("a.docx", saved(document)) == PLANS_TEXT

    @pytest.mark.parametrize(
        "mark", ['<w:framePr w:dropCap="drop"/>', "<w:rPr><w:del/></w:rPr>", "<w:rPr><w:moveFrom/></w:rPr>"]
    )
    def test_paragraphs_that_are_shown_as_one_are_one(self, mark):
        starts = (f"<w:p><w:pPr>{mark}</w:pPr><w:r><w:t>{letter}</w:t></w:r></w:p>" for letter in "Ha")
        file = bare_docx(*starts, paragraph("rbour dues."), paragraph("Next."))
        assert text("a.docx", file) == "Harbour dues.\n\nNext."

    def test_damaged_markup_fails_the_file_instead_of_giving_a_part(self):
        with pytest.raises(XMLSyntaxError):
            read("a.docx", bare_docx(paragraph("First."), "<w:p><w:r><w:t>Sec</w:p"))

    def test_a_slide_comes_with_its_speaker_s_notes(self):
        deck = pptx.Presentation()
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = "Launch"
        slide.placeholders[1].text = "Seats: 10"
        power = slide.placeholders[1].text_frame.paragraphs[0].add_run()
        power.text = "3"
        power.font._rPr.set("baseline", "30000")
        slide.notes_slide.notes_text_frame.text = "Use the side door"
        assert text("a.pptx", saved(deck)) == "## Launch\n\n- Seats: 10^3\n\n> Use the side door"

    def test_a_form_feed_ends_each_slide(self):
        deck = pptx.Presentation()
        for title in ("One", "", "Three"):
            deck.slides.add_slide(deck.slide_layouts[1]).shapes.title.text = title
        assert read("a.pptx", saved(deck)).text.split("\n\f\n") == ["## One", "", "## Three", ""]

    def test_a_book_is_read_in_the_order_of_its_spine(self):
        book = epub("<h1>One</h1><p>First.</p>", f"<h1>Two</h1><p>{SCRIPTS}</p>")
        assert text("a.epub", book) == f"# One\n\nFirst.\n\n# Two\n\n{SCRIPTS_TEXT}"


class TestTables:
    ROWS = (["part", "bin", "price"], ["Türgriff, groß", "B7", "3,50"], ['3" nail; long', "", "1"])
    TEXT = "| part | bin | price |\n| --- | --- | --- |\n| Türgriff, groß | B7 | 3,50 |\n"
    TEXT += '| 3" nail; long |  | 1 |'

    @pytest.mark.parametrize("separator", ",;\t|")
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    @pytest.mark.parametrize("title", ["", "Stock, all bins"])
    def test_a_table_gives_the_same_text_however_it_was_saved(self, separator, encoding, title):
        file = io.StringIO()
        header, first, second = self.ROWS
        csv.writer(file, delimiter=separator).writerows([[title], [], header, first, [""] * 4, [*second, ""]])
        found = read("a.csv", file.getvalue().encode(encoding))
        assert found.text == f"{title}\n\n{self.TEXT}".strip()
        assert ("guessed to be Windows-1252" in (found.unread or "")) == (encoding == "cp1252")

    @pytest.mark.parametrize(
        ("file", "last_row"),
        [
            ("sep=;\na,b;c\n1,2;3", "| 1,2 | 3 |"),
            ("price\n3,50\n4,20", "| 4,20 |"),
            ("1,5;2\n3,5;4", "| 3,5 | 4 |"),
        ],
    )
    def test_a_decimal_comma_separates_nothing(self, file, last_row):
        assert text("a.csv", file).endswith(f"\n{last_row}")

    def test_a_sheet_reads_like_its_csv_wherever_it_starts(self):
        book = workbook([["Stock"], [], *([None, *row] for row in self.ROWS)])
        book.active.merge_cells("A1:D1")
        assert text("a.xlsx", saved(book)) == f"## Sheet\n\nStock\n\n{self.TEXT}"

    def test_each_sheet_stands_under_its_name_with_merged_cells_and_comments(self):
        book = workbook(PLANS)
        book.active.merge_cells("A2:A3")
        book.create_sheet("April").append(["Alder"])
        book["April"]["A1"].comment = Comment("Swapped.", "Ops")
        expected = f"## Sheet\n\n{PLANS_TEXT}\n\n## April\n\n| Alder [Comment: Swapped.] |\n| --- |"
        assert text("a.xlsx", saved(book)) == expected

    @pytest.mark.parametrize(
        ("value", "number_format", "shown"),
        [
            (0.155, "0.0%", "15.5%"),
            (123, "00000", "00123"),
            (-3.5, "#,##0.00 [$€-407]", "-3.50 €"),
            (40, '"$"#,##0_);[Red]("$"#,##0)', "$40"),
            (0.1 + 0.2, "General", "0.3"),
            (date(2024, 1, 2), "dd/mm/yyyy", "2024-01-02"),
        ],
    )
    def test_a_number_keeps_what_its_format_means(self, value, number_format, shown):
        book = workbook([["value"], [value]])
        book.active["A2"].number_format = number_format
        assert text("a.xlsx", saved(book)).endswith(f"\n| {shown} |")

    @pytest.mark.parametrize("is_strict", [False, True])
    def test_a_cell_keeps_its_link_and_loses_its_escapes(self, is_strict):
        book = workbook([["address", "terms"], ["Unit 4_x000D_\nMill Lane", "policy"]])
        book.active["B2"].hyperlink = "https://example.com/?a=1&b=2"
        file, usual = io.BytesIO(), zipfile.ZipFile(io.BytesIO(saved(book)))
        with zipfile.ZipFile(file, "w") as copy:
            for part in usual.namelist():
                markup = usual.read(part).decode()
                for name in ("spreadsheetml", "officeDocument") if is_strict else ():
                    markup = markup.replace(
                        f"schemas.openxmlformats.org/{name}/2006", f"purl.oclc.org/ooxml/{name}"
                    )
                copy.writestr(part, markup)
        assert text("a.xlsx", file.getvalue()).endswith(
            "| Unit 4 Mill Lane | [policy](https://example.com/?a=1&b=2) |"
        )

    def test_a_workbook_says_what_was_left_out(self):
        book = workbook([["total", "=1+1"]])
        book.create_sheet("Wages").sheet_state = "hidden"
        unread = read("a.xlsx", saved(book)).unread
        assert "“Sheet” have no saved result" in unread and "hidden sheet “Wages”" in unread


class TestPdf:
    def test_raised_and_lowered_text_is_marked(self):
        assert text("a.pdf", flowed_pdf(Paragraph(SCRIPTS))) == SCRIPTS_TEXT

    def test_a_ruled_table_keeps_merged_and_blank_cells(self):
        table = Table(PLANS, style=[("GRID", (0, 0), (-1, -1), 1, "black"), ("SPAN", (0, 1), (0, 2))])
        file = flowed_pdf(Paragraph("Above."), table, Paragraph("Below."))
        assert text("a.pdf", file) == f"Above.\n\n{PLANS_TEXT}\n\nBelow."

    @pytest.mark.parametrize("alignment", ["LEFT", "RIGHT"])
    def test_a_table_without_rules_keeps_blank_cells(self, alignment):
        rows = [["Item", "Debit", "Credit"], ["Rent", "700", ""], ["Refund", "", "55"]]
        file = flowed_pdf(Table(rows, colWidths=90, style=[("ALIGN", (1, 1), (-1, -1), alignment)]))
        expected = "| Item | Debit | Credit |\n| --- | --- | --- |\n| Rent | 700 |  |\n| Refund |  | 55 |"
        assert text("a.pdf", file) == expected

    def test_a_table_has_its_header_on_each_page(self):
        rows = [["Part", "Bin", "Count"], *(["hinge", "B7", str(number)] for number in range(50))]
        tables = text("a.pdf", flowed_pdf(Table(rows))).split("\n\f\n")
        assert [table.split("\n")[0] for table in tables] == ["| Part | Bin | Count |"] * 2

    @pytest.mark.parametrize(
        ("lines", "expected"),
        [
            (["See OPS-", "4117 now"], "See OPS-4117 now"),
            (["Until 2024-", "06 only"], "Until 2024-06 only"),
            (["The manage-", "ment"], "The management"),
            (["An e-mail or e-", "mail"], "An e-mail or e-mail"),
            (["Use self-", "service"], "Use self-service"),
        ],
    )
    def test_a_hyphen_at_a_line_s_end_stays_only_where_it_belongs(self, lines, expected):
        assert text("a.pdf", drawn_pdf(typed(*lines))) == expected

    def test_filled_fields_stand_beside_their_labels_and_comments_are_kept(self):
        def form(canvas):
            typed("Policy:", "", "", "Paid:")(canvas)
            canvas.acroForm.textfield(name="f1", value="HX-20931", x=120, y=775, height=16)
            canvas.acroForm.checkbox(name="f2", checked=True, x=110, y=735, size=12)
            canvas.acroForm.textfield(name="city", value="Oslo", x=72, y=500)
            canvas.textAnnotation("Check this.")

        expected = ["Policy: HX-20931", "Paid: [x]", "city: Oslo", "[Comment: Check this.]"]
        assert text("a.pdf", drawn_pdf(form)).split("\n\n") == expected

    def test_a_lost_page_is_named_and_a_file_that_was_cut_short_fails(self):
        file = pdf("First.", "Second.").replace(b"6 0 R]", b"99 0 R]")
        found = read("a.pdf", file)
        assert (found.text, found.unread) == ("First.\n\f\n\n\f\n", "The file is damaged at page 2.")
        with pytest.raises(Invalid, match="its end is missing"):
            read("a.pdf", file.partition(b"startxref")[0])

    def test_arabic_comes_in_the_order_of_reading(self):
        letters = "رقمطلبا"
        names = " ".join(f"/uni{ord(letter):04X}" for letter in letters)
        font = f"/Encoding << /Differences [97 {names}] >> /FirstChar 32 /Widths [{'500 ' * 80}]"
        drawn = f"OPS-4117 {'رقم الطلب'[::-1]}".translate(str.maketrans(letters, "abcdefg"))
        assert text("a.pdf", pdf(drawn, font=font)) == "رقم الطلب OPS-4117"


class TestOcr:
    def test_a_scan_under_a_typed_stamp_is_read(self):
        def page(canvas):
            typed("Received in May")(canvas)
            scanned("The gate code is 48213")(canvas)

        assert text("a.pdf", drawn_pdf(page)) == "Received in May\n\nThe gate code is 48213"

    def test_pages_that_there_is_no_time_for_are_named(self):
        file = drawn_pdf(scanned("a"), typed("Typed."), scanned("b"), scanned("c"))
        found = read("a.pdf", file, seconds=0)
        assert found.text.split("\n\f\n") == ["", "Typed.", "", "", ""]
        assert "no time for OCR of pages 1, 3-4" in found.unread
        with pytest.raises(Invalid, match=r"no text.*no time for OCR of page 1 "):
            read("a.pdf", drawn_pdf(scanned("a")), seconds=0)

    def test_a_transparent_picture_is_read_alone_and_in_a_document(self):
        file = saved(picture("Invoice 7731", "RGBA", (0, 0, 0, 0)), "TIFF")
        document = docx.Document()
        document.add_picture(io.BytesIO(file))
        assert text("a.tiff", file) == text("a.docx", saved(document)) == "Invoice 7731"

    def test_a_picture_without_words_is_no_failure(self):
        found = read("a.jpg", saved(picture(""), "JPEG"))
        assert (found.text, found.unread) == ("", "OCR found no text in the picture.")
