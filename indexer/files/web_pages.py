"""Reads an HTML page as Markdown, without its menus and its hidden text.

A part is dropped only if the page's own markup says that it is not content.
"""

# Libraries that extract a page's article would also drop checkboxes, short paragraphs and some lists.

import re
from typing import Any

import webencodings
from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from indexer.files import markdown
from indexer.files.reading import ReadContext

_NEVER_CONTENT = (
    "template, svg, noscript, nav, dialog:not([open]), a.headerlink, "
    "[role=navigation], [role=banner], [role=contentinfo], [role=search], [role=dialog], [role=alertdialog]"
)
_MAIN = "main, [role=main]"
_NAME_OF_A_MENU = re.compile(
    r"(?<![a-z])(nav(bar|igation)?|menu|sidebar|breadcrumbs?|header|footer)(?![a-z])"
)
_NAME_OF_A_BANNER = re.compile(r"cookies?[-_]?(banner|bar|consent|notice)|(?<!\S)(site-|page-)?footer(?!\S)")
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_CONDITIONAL_RULES = re.compile(r"@[^{};]*+\{(?:[^{}]*+\{[^{}]*+})*+[^{}]*+}")
_MOST_COLUMNS_SPANNED = 1000


def read_web_page(file: bytes, reading: ReadContext) -> str:
    declared = webencodings.lookup(EncodingDetector.find_declared_encoding(file, is_html=True) or "")
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    is_declared = declared and not declared.name.startswith("utf-16")
    page = BeautifulSoup(reading.decode(file, declared if is_declared else None), "lxml")
    title = " ".join(found.get_text().split()) if (found := page.select_one("title:not(svg title)")) else ""
    canonical = page.select_one("link[rel~=canonical i][href]")
    reading.url, reading.title = str(canonical["href"]).strip() if canonical else None, title or None
    _drop_hidden_text(page)
    _drop_menus(page)
    body = _as_markdown(page, reading)
    return f"# {title}\n\n{body}" if title and body and not page.h1 else body


def html_as_markdown(html: str, reading: ReadContext) -> str:
    """Converts HTML that is no web page, such as an email's body. Its header and footer are content."""
    page = BeautifulSoup(html, "lxml")
    _drop_hidden_text(page)
    return _as_markdown(page, reading)


def _as_markdown(page: BeautifulSoup, reading: ReadContext) -> str:
    for element in page.select("title, script, style"):
        element.extract()
    for formula in page.find_all("math"):
        formula.string = f"${_formula(formula).strip()}$"
    for table in page.find_all("table"):
        if table.get("role") == "presentation" or table.find(["table", "h1", "h2", "pre"]):
            # It lays out the page, and holds no data.
            for part in [table, *(each for row in _rows(table) for each in [row, *_cells(row)])]:
                part.name = "div"
    return _Converter(reading).convert_soup(page).strip()


def _formula(node: Any) -> str:
    """Returns a MathML formula as one line of text, preferring its TeX annotation if it has one."""
    if not isinstance(node, Tag):
        return str(node).strip()
    if source := node.find("annotation", encoding="application/x-tex"):
        return source.get_text()
    parts = [text for child in node.children if (text := _formula(child))]
    match node.name, parts:
        case "msup", [base, power]:
            return base + markdown.raised(power)
        case "msub", [base, index]:
            return base + markdown.lowered(index)
        case "msubsup" | "munderover", [base, index, power]:
            return base + markdown.lowered(index) + markdown.raised(power)
        case "mfrac", [above, below]:
            return f"({above})/({below})"
        case "mroot", [base, degree]:
            return f"({base})^(1/{degree})"
        case "msqrt", _:
            return f"√({''.join(parts)})"
    return str(node.get("alttext") or (" " if node.name in ("mtable", "mtr") else "").join(parts))


def _drop_hidden_text(page: BeautifulSoup) -> None:
    hidden_names = _names_hidden_by_style_sheets(page)
    for element in page.find_all(True):
        names = {f"#{element.get('id')}", *(f".{name}" for name in element.get_attribute_list("class"))}
        is_hidden = (
            element.get("hidden") not in (None, "until-found")
            or element.get("aria-hidden") == "true"
            or _HIDING_STYLE.search(str(element.get("style", "")))
            or names & hidden_names
        )
        # Keep hidden tab panels, whole pages that a script reveals, and MathML hidden behind an image.
        if is_hidden and element.get("role") != "tabpanel" and not _holds_content(element, "math"):
            if element.name in ("td", "th"):
                element.clear()
            else:
                element.extract()


def _names_hidden_by_style_sheets(page: BeautifulSoup) -> set[str]:
    """Returns the classes and ids that a plain rule hides, and that no other rule shows again."""
    styles = _CONDITIONAL_RULES.sub("", "".join(each.get_text() for each in page.find_all("style")))
    hidden: set[str] = set()
    shown: set[str] = set()
    for rule in styles.split("}"):
        selectors, _, declarations = rule.rpartition("*/")[2].partition("{")
        if _HIDING_STYLE.search(declarations):
            hidden.update(selector.strip() for selector in selectors.split(","))
        elif "display" in declarations or "visibility" in declarations:
            shown.update(re.findall(r"[.#][\w-]+", selectors))
    return hidden - shown


def _drop_menus(page: BeautifulSoup) -> None:
    for element in page.select(_NEVER_CONTENT):
        if not element.select_one(_MAIN):
            element.extract()
    has_main = any(each.get_text(strip=True) for each in page.select(_MAIN))
    content = {
        id(inner) for each in page.select(f"{_MAIN}, article, section") for inner in each.find_all(True)
    }
    for element in page.find_all(["header", "footer", "aside", "div", "ul", "table", "section"]):
        names = " ".join([str(element.get("id", "")), *element.get_attribute_list("class")]).lower()
        is_outside = id(element) not in content
        is_menu = (
            (is_outside and (element.name == "footer" or _NAME_OF_A_BANNER.search(names)))
            or (is_outside and has_main and element.name in ("header", "aside"))
            or (_NAME_OF_A_MENU.search(f"{element.name} {names}") and _is_mostly_links(element))
        )
        if is_menu and not _holds_content(element):
            element.extract()


def _holds_content(element: Tag, *also: str) -> bool:
    names = ["html", "body", "main", "article", *also]
    return element.name in names or bool(element.find([*names, "h1"]))


def _is_mostly_links(element: Tag) -> bool:
    linked = sum(len(link.get_text(strip=True)) for link in element.find_all("a", href=True))
    return linked > len(element.get_text(strip=True)) / 2


def _rows(table: Tag) -> list[Tag]:
    return [row for row in table.find_all("tr") if row.find_parent("table") is table]


def _cells(row: Tag) -> list[Tag]:
    return list(row.find_all(["td", "th"], recursive=False))


def _span(cell: Tag, name: str) -> int:
    digits = re.match(r"\s*(\d{1,6})", str(cell.get(name, "")))
    return int(digits[1]) if digits else 1


class _Converter(MarkdownConverter):
    """Converts HTML to Markdown. markdownify calls `convert_TAG` with each element and its converted text."""

    def __init__(self, reading: ReadContext) -> None:
        super().__init__(heading_style="atx", escape_underscores=False, escape_asterisks=False)
        self._reading = reading
        self._text_of_cells: dict[int, str] = {}

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return markdown.raised(el.get_text())

    def convert_sub(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return markdown.lowered(el.get_text())

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return str(el.get("alt", ""))

    def convert_input(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        kind = str(el.get("type", "")).lower()
        if kind in ("checkbox", "radio"):
            is_spaced = str(el.next_sibling or " ")[:1].isspace()
            return markdown.checkbox(el.has_attr("checked")) + ("" if is_spaced else " ")
        is_filled = el.get("value") and kind not in ("hidden", "password", "submit", "button", "reset")
        return f" {el['value']} " if is_filled else ""

    def convert_select(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f" {', '.join(option.get_text(strip=True) for option in el.select('option[selected]'))} "

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        self._text_of_cells[id(el)] = text
        return f" {text} "

    convert_th = convert_td

    def convert_footer(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\n{text.strip()}\n\n"

    convert_header = convert_aside = convert_address = convert_main = convert_footer

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"{text}\n"

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        rows = _rows(el)
        grid: list[dict[int, str]] = [{} for _ in rows]
        for number, row in enumerate(rows):
            column = 0
            for cell in _cells(row):
                while column in grid[number]:
                    column += 1
                value = self._text_of_cells.pop(id(cell), "")
                columns = range(column, column + min(_span(cell, "colspan") or 1, _MOST_COLUMNS_SPANNED))
                for covered in grid[number : number + (_span(cell, "rowspan") or len(rows))]:
                    self._reading.count(len(columns) * (len(value.strip()) + 1))
                    covered.update(dict.fromkeys(columns, value))
        cells = ([row.get(column, "") for column in range(max(row, default=0) + 1)] for row in grid)
        caption = f"{el.caption.get_text(' ', strip=True)}\n\n" if el.caption else ""
        return f"\n\n{caption}{markdown.table(cells) or text}\n\n"
