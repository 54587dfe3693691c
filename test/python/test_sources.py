"""How --text sources are read. test_eval.py covers their tokenization."""

import json
import tracemalloc

import pytest

from readkv._tools.bench.text import read_text
from readkv._tools.eval import json_stream, sources


def read_documents(path):
    return [record.get_document("text") for record in sources.read_records([str(path)])]


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "table.csv", "plain.txt"])
def test_start_of_a_large_file_needs_little_memory(tmp_path, name):
    text = "word " * 200
    record = json.dumps({"text": text})
    header, line = {
        "lines.jsonl": ("", record + "\n"),
        "array.json": ("[", record + ","),
        "table.csv": ("text\n", text + "\n"),
        "plain.txt": ("", text),
    }[name]
    (tmp_path / name).write_text(header + line * 10_000)
    tracemalloc.start()
    try:
        assert read_text(tmp_path / name, 100).startswith(text)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("chunk_characters", [1, 7, 50])
def test_values_may_span_chunks(tmp_path, monkeypatch, chunk_characters):
    monkeypatch.setattr(json_stream, "_CHUNK_CHARACTERS", chunk_characters)
    values = [{"text": '"\N{GRINNING FACE}\n' * n, "id": [-1.5e10, None]} for n in range(30)]
    values += [12345, "text"]
    path = tmp_path / "values.json"
    lines = "\n".join(map(json.dumps, values))
    for text in (lines, json.dumps(values), json.dumps(values, indent=2) + "[ ]"):
        path.write_text(text)
        assert [record.content for record in sources.read_records([str(path)])] == values
    for text, line in [(lines + '\n{"text": }\n' + lines, 33), ("[1,\n2", 2), ('"open', 1)]:
        path.write_text(text)
        with pytest.raises(ValueError, match=f"values.json: expected JSON: .*line {line}$"):
            list(sources.read_records([str(path)]))


@pytest.mark.parametrize(
    "record", ["\ud83d", {"text": "a\ud83d"}, {"messages": [{"role": "user", "content": "\ud83d"}]}]
)
def test_lone_surrogate_is_reported_with_its_record(tmp_path, record):
    (tmp_path / "a.jsonl").write_text(f'"valid"\n{json.dumps(record)}')
    with pytest.raises(ValueError, match=r"a\.jsonl, record 2: .* lone surrogate '\\ud83d'"):
        read_documents(tmp_path / "a.jsonl")


def test_directory_gives_its_files_in_order(tmp_path):
    parts = [{"type": "image"}, {"type": "text", "text": "hi"}]
    chat = [{"role": "user", "content": parts}, {"role": "assistant", "content": None}]
    files = {
        "a.txt": "plain",
        "b/c.csv": 'id,text\n1,"two\nlines"\n',
        "d.jsonl": json.dumps({"messages": chat}),
        ".git/config": "hidden",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_documents(tmp_path) == ["plain", "two\nlines", "user: hi\nassistant: "]
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="empty: expected a directory with files"):
        read_documents(tmp_path / "empty")
