import json

from hypothesis import given
from hypothesis import strategies as st

from dbt_oci_lineage.dbt.runner.journal import Journal

HEAD = {"call": "a", "pid": 1, "number": 1, "at": "2026-01-01T00:00:00Z"}


@given(st.lists(st.text(), max_size=5), st.binary().map(lambda noise: noise.replace(b"\n", b"")), st.integers(1, 50))
def test_the_journal_gives_each_whole_record_once_however_it_arrives(names, noise, step):
    records = [{"type": "node_started", "unique_id": name} | HEAD for name in names]
    data = b"".join(json.dumps(record).encode() + b"\n" + noise + b"\n" for record in records) + b'{"type": "done"'
    journal, received = Journal(), []
    with journal.path.open("ab", buffering=0) as file:
        for start in range(0, len(data), step):
            file.write(data[start : start + step])
            received += journal.read()
    assert journal.path.stat().st_mode & 0o077 == 0
    journal.close()
    assert [record.unique_id for record in received] == names
    assert not journal.path.exists()
