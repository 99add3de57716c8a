"""Users' text, made safe for Markdown."""

import re


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~#@$!])", r"\\\1", " ".join(text.split()))
