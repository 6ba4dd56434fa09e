import pytest

from bench_lib.errors import InputError
from bench_lib.ordering.operations import MAX_LINE_CHARACTERS, HostAccess, SyncDevice, read_trace


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_lines_keep_their_numbers_however_the_file_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "trace.jsonl"
    text = '\n{"op": "sync_device", "pid": [1]}\n \t\n{"op": "host", "reads": [["entrée", 0, 4]]}'
    path.write_text(text, encoding, newline=newline)
    assert list(read_trace(path)) == [(2, SyncDevice()), (4, HostAccess(reads=(("entrée", 0, 4),)))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"op": "work", "stream": "leg', "not valid JSON"),
        ("[" * 5000, "not valid JSON"),
        ("[1]", 'key "op"'),
        ('{"stream": "legacy"}', 'key "op"'),
        ('{"op": "launch"}', "'launch' is none of"),
        ('{"op": ["work"]}', "is none of"),
        ('{"op": "wait", "stream": "legacy"}', 'needs the key "event"'),
        ('{"op": "stream", "id": "a", "blocking": "false"}', "true or false"),
        ('{"op": "stream", "id": "legacy", "blocking": true}', "exists already"),
        ('{"op": "sync_stream", "stream": "b"}', "'b' has not been declared"),
        ('{"op": "sync_stream", "stream": null}', "must be a string"),
        ('{"op": "host", "reads": ["out", 0, 4]}', "must be a list of"),
        ('{"op": "host", "reads": [["out", 0]]}', "must be a list of"),
        ('{"op": "host", "writes": [["out", -1, 4]]}', "must be a list of"),
        ('{"op": "host", "writes": [["out", 0, true]]}', "must be a list of"),
        ("x" * (MAX_LINE_CHARACTERS + 1), "limit of 1,000,000"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_line_is_named_by_its_number(tmp_path, text, cause):
    path = tmp_path / "trace.jsonl"
    path.write_text(f'{{"op": "sync_device"}}\n\n{text}\n')
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        list(read_trace(path))
