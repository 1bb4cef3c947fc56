"""A Sphinx extension that adds what lies outside docs/: the README, the vignettes and the API reference.

The pages that it writes go to docs/generated, which git ignores.
"""

import re
from pathlib import Path

import jupytext
import nbformat
from public_api import PublicObject, sections
from sphinx.application import Sphinx

DOCS = Path(__file__).parent
ROOT = DOCS.parent
GENERATED = DOCS / "generated"

#: These vignettes come first, and the others follow in alphabetical order.
FIRST_VIGNETTES = ["quickstart", "house_prices"]

#: A hidden first cell, after which a notebook shows what its script would: figures and printed text.
NOTEBOOK_SETUP = '%matplotlib inline\n%config InteractiveShell.ast_node_interactivity = "none"'

#: The targets of links are written for GitHub. Each pattern is replaced by the target's place in the site.
LINK_TARGETS = {
    r"\]\(docs/": "](",
    r"\]\((?:\.\./)?vignettes/(\w+)\.py\)": r"](generated/\1.ipynb)",
    r"\]\((?:\.\./)?vignettes/?\)": "](generated/vignettes.rst)",
    r"\]\(\.\./README\.md": "](index.md",
    r"\]\((LICENSE|CHANGELOG\.md)\)": r"](path:../\1)",
}


def setup(app: Sphinx) -> dict[str, bool]:
    """Connect the extension to Sphinx."""
    app.connect("config-inited", write_pages)
    app.connect("source-read", adapt_page)
    return {"parallel_read_safe": True}


def write_pages(app: Sphinx, config: object) -> None:
    """Bring docs/generated up to date. Sphinx goes by a file's time, so a page that is unchanged is left alone."""
    pages = vignette_pages() | reference_pages()
    GENERATED.mkdir(exist_ok=True)
    for file in GENERATED.iterdir():
        if file.is_file() and file.name not in pages:
            file.unlink()
    for name, text in pages.items():
        file = GENERATED / name
        if not file.exists() or file.read_text("utf-8") != text:
            file.write_text(text, "utf-8")


def adapt_page(app: Sphinx, name: str, source: list[str]) -> None:
    """Put the README on the front page, and point the manual's links into the site."""
    if name == "index":
        readme = ROOT / "README.md"
        app.env.note_dependency(str(readme))
        source[0] = readme.read_text("utf-8") + "\n" + source[0]
    for pattern, target in LINK_TARGETS.items():
        source[0] = re.sub(pattern, target, source[0])


def vignette_pages() -> dict[str, str]:
    """Return a notebook for each vignette, which MyST-NB will run, and their table of contents."""
    scripts = {script.stem: script for script in (ROOT / "vignettes").glob("*.py")}
    names = FIRST_VIGNETTES + sorted(scripts.keys() - FIRST_VIGNETTES)
    pages = {f"{name}.ipynb": notebook(scripts[name]) for name in names}
    pages["vignettes.rst"] = (
        heading("Vignettes", "=")
        + "Short analyses, with their output. Each is a script in the folder ``vignettes`` of the repository.\n\n"
        + directive("toctree", ":maxdepth: 1", "", *names)
    )
    return pages


def notebook(script: Path) -> str:
    """Convert a script with ``# %%`` cells to the JSON of a notebook."""
    book = jupytext.read(script, fmt="py:percent")
    book.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3", "language": "python"}
    book.cells.insert(0, nbformat.v4.new_code_cell(NOTEBOOK_SETUP, metadata={"tags": ["remove-cell"]}))
    # The ids are random by default, which would make every build run the notebook again.
    for position, cell in enumerate(book.cells):
        cell.id = f"cell-{position}"
    return nbformat.writes(book)


def reference_pages() -> dict[str, str]:
    """Return a page for each public object, and the page that lists them by section."""
    pages = {}
    index = heading("API reference", "=")
    for title, items in sections().items():
        pages |= {f"{page_name(item)}.rst": object_page(item) for item in items}
        index += heading(title, "-")
        index += directive("autosummary", ":nosignatures:", "", *(f"~{item.path}" for item in items))
        index += directive("toctree", ":hidden:", f":caption: {title}", "", *map(page_name, items))
    return pages | {"api.rst": index}


def page_name(item: PublicObject) -> str:
    """Name an object's page. The suffix parts ``Glmnet`` from ``glmnet`` where file names ignore case."""
    return f"{item.path}-class" if item.is_class else item.path


def object_page(item: PublicObject) -> str:
    """Return the page of a function, or of a class with its methods and properties."""
    page = heading(item.name, "=") + f".. currentmodule:: {item.module}\n\n"
    if not item.is_class:
        return page + f".. autofunction:: {item.name}\n"
    page += f".. autoclass:: {item.name}\n"
    if item.members():
        page += f"   :members: {', '.join(item.members())}\n"
    return page


def heading(title: str, underline: str) -> str:
    """Return a heading in reStructuredText."""
    return f"{title}\n{underline * len(title)}\n\n"


def directive(name: str, *lines: str) -> str:
    """Return a directive in reStructuredText, with its options and content."""
    body = "".join(f"   {line}\n" for line in lines)
    return f".. {name}::\n{body}\n"
