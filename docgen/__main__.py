from docgen import FOLDER
from docgen.pages import render_pages

pages = render_pages()
FOLDER.mkdir(exist_ok=True)
for old in FOLDER.glob("*.md"):
    old.unlink()
for name, text in pages.items():
    (FOLDER / name).write_text(text, encoding="utf-8")
