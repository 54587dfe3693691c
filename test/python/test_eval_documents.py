"""The documents and questions that `readkv eval` builds from its sources."""

import gzip
import json
from argparse import Namespace

import numpy as np
import pytest

from eval_inputs import (
    TOKENS,
    create_tokenizer,
    format_json_lines,
    generate_words,
    get_token_ids,
)
from readkv._tools.eval import documents, passkeys, qa, retrieval

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return create_tokenizer(tmp_path_factory.mktemp("model"))


def test_retrieval_document_ends_in_a_copy_of_distant_tokens(tokenizer):
    original = documents.Document("text", get_token_ids(generate_words(1)))
    ids = retrieval.insert_passage(original, tokenizer, seed=0).ids
    assert ids[40:80] == ids[120:] != original.ids[120:]
    assert ids[:40] + ids[80:120] == original.ids[:40] + original.ids[80:120]
    assert tokenizer.start[0] not in tokenizer.list_regular_ids()


def test_passkeys_have_increasing_depths(tokenizer):
    indices = []
    for question in passkeys.generate_questions(5, tokenizer, 400):
        key, ids = question.prompt.origin[:5], question.prompt.ids
        assert 380 < len(ids) <= 400
        assert question.score(f" {key}.")
        assert not question.score(key[:4])
        indices.append(ids.index(int(key[0])))
    assert (np.diff(indices) > 50).all()


def test_f1_and_the_truncation_of_a_long_context(tokenizer, tmp_path):
    assert qa.compute_f1("The Eiffel Tower, Paris!", "an eiffel tower") == pytest.approx(0.8)
    record = {"context": f"w12 {'w13 ' * 500}w14", "question": "w15", "answers": {"text": ["a b"]}}
    (tmp_path / "qa.json").write_text(json.dumps(record))
    (question,) = qa.read_questions([str(tmp_path / "qa.json")], 1, tokenizer, 100)
    assert len(question.prompt.ids) == 100
    assert [n for n in question.prompt.ids if n in (12, 14, 15)] == [12, 14, 15]
    assert question.score("\nB\nand more") == 1


TEXTS = [generate_words(1), "too short", generate_words(2)]
RECORDS = [{"id": n, "text": text} for n, text in enumerate(TEXTS)]


def read_ids(tokenizer, source, count=2, **options):
    args = Namespace(**{"field": "text", "join": False} | options)
    return [
        document.ids for document in documents.read_documents([str(source)], count, tokenizer, args)
    ]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.jsonl", format_json_lines(RECORDS).encode()),
        ("A.JSONL", format_json_lines(RECORDS).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.json", json.dumps(RECORDS, indent=2).encode()),
        ("a.ndjson", format_json_lines(TEXTS).strip().encode()),
        ("a.csv", "\r\n".join(["id,text", *(f'0,"{text}"' for text in TEXTS)]).encode()),
        ("a.tsv", "\n".join(["text\tid", *(f"{text}\t0" for text in TEXTS)]).encode()),
        ("a.json.gz", gzip.compress(format_json_lines(RECORDS).encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_record_file_formats(tokenizer, tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    assert read_ids(tokenizer, tmp_path / name) == [
        get_token_ids(generate_words(1)),
        get_token_ids(generate_words(2)),
    ]


def test_plain_text_and_joined_records_are_divided_into_documents(tokenizer, tmp_path):
    parts = generate_words(3, 400).split()
    expected = [get_token_ids(" ".join(parts[start:])) for start in (0, TOKENS - 1)]
    (tmp_path / "book.txt").write_bytes("\r\n".join(parts).encode("utf-8-sig"))
    (tmp_path / "lines.jsonl").write_text(format_json_lines({"line": part} for part in parts))
    assert read_ids(tokenizer, tmp_path / "book.txt") == expected
    assert read_ids(tokenizer, tmp_path / "lines.jsonl", field="line", join=True) == expected


def test_chats_are_formatted_with_the_template(tokenizer, tmp_path, monkeypatch):
    template = "{{ bos_token }}{% for m in messages %} w20 {{ m.content }}{% endfor %}"
    monkeypatch.setattr(tokenizer._inner, "chat_template", template)
    messages = [
        {"role": "user", "content": "w30"},
        {"role": "assistant", "content": generate_words(1)},
    ]
    (tmp_path / "chat.jsonl").write_text(format_json_lines([{"messages": messages}]))
    assert read_ids(tokenizer, tmp_path / "chat.jsonl", 1) == [
        get_token_ids(f"w20 w30 w20 {generate_words(1)}")
    ]


def test_hugging_face_data_set(tokenizer, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for split, records in [("train", RECORDS), ("validation", RECORDS[::-1])]:
        datasets.Dataset.from_list(records).to_parquet(tmp_path / f"set/{split}.parquet")
    assert read_ids(tokenizer, f"hf:{tmp_path}/set", 1) == [get_token_ids(generate_words(1))]
    assert read_ids(tokenizer, f"hf:{tmp_path}/set:default:validation", 1) == [
        get_token_ids(generate_words(2))
    ]
    datasets.Dataset.from_list(RECORDS).save_to_disk(tmp_path / "saved")
    for source in ("set/train.parquet", "set", "saved"):
        assert read_ids(tokenizer, tmp_path / source) == [
            get_token_ids(generate_words(1)),
            get_token_ids(generate_words(2)),
        ]
