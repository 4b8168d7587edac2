"""What all printed results share."""

import textwrap

WIDTH = 100


def wrapped(line: str, indent: int = 0) -> str:
    return textwrap.fill(line, WIDTH, subsequent_indent=" " * indent)


def verbatim(html: str) -> str:
    """Notebooks would typeset whatever lies between two dollar signs in a user's labels."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
