"""The README and the pages, and the examples in them."""

import re

from tests.support.cli import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def examples(language):
    """Each fenced block in that language, by its page and number."""
    fence = re.compile(rf"(?ms)^```{language}\n(.*?)^```$")
    return {
        f"{page.stem}-{number}": block
        for page in PAGES
        for number, block in enumerate(fence.findall(page.read_text()), start=1)
    }
