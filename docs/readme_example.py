"""Run the README's example, and bring its printed summary and its figure up to date: python docs/readme_example.py"""

import contextlib
import io
import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"


def block(language: str) -> re.Pattern[str]:
    """Return the pattern of the content of a fenced block."""
    return re.compile(rf"(?<=```{language}\n).*?(?=```)", re.DOTALL)


if __name__ == "__main__":
    text = README.read_text("utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(block("python").findall(text)[0], {})
    README.write_text(block("text").sub(lambda _: printed.getvalue(), text, count=1), "utf-8")
    figure = plt.gcf()
    figure.set_size_inches(6.4, 3.2)
    figure.savefig(DOCS / "readme.png", dpi=100, bbox_inches="tight")
