"""The text that a benchmark gives to a model."""

from pathlib import Path

from ..eval import sources


def read_text(path: Path | None, token_count: int) -> str:
    """Enough of a source for `token_count` tokens, or by default Python's language reference."""
    if path is None:
        from pydoc_data.topics import topics

        # Some topics repeat others, and a model would attend to the repeated text.
        paragraphs = (each for topic in topics.values() for each in topic.split("\n\n"))
        return "\n".join(dict.fromkeys(" ".join(each.split()) for each in paragraphs))
    remaining = token_count * sources.MAX_CHARACTERS_PER_TOKEN
    parts = []
    for record in sources.read_records([str(path)], remaining):
        parts.append(record.get_document("text")[:remaining])
        remaining -= len(parts[-1])
        if not remaining:
            break
    return "\n".join(parts)
