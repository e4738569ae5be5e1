import errno
import fcntl
import os
import shutil
import socket

import pyarrow.parquet as pq
import pytest

from specdec_bench import BadInput, load, run
from specdec_bench.results.files import replacing
from specdec_bench.results.lock import holder, holding
from specdec_bench.results.tables import collect


@pytest.fixture
def stored(bench, serve):
    bench.measure(serve(draft_length=3))
    collect(bench.out)
    return bench.out


def test_the_two_tables_alone_open_but_are_not_overwritten(bench, stored):
    before = load(stored)
    requests = before.requests
    shutil.rmtree(stored / "parts")
    assert load(stored).jobs.equals(before.jobs) and load(stored).requests.equals(requests)
    with pytest.raises(BadInput, match="tables but no parts/ folder"):
        run("cell.yaml")


def test_a_damaged_part_is_named(stored):
    [part] = stored.glob("parts/*.parquet")
    part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(BadInput, match=f"{part.name}: this file cannot be read"):
        load(stored)


@pytest.mark.parametrize("place", [4, 60, -60], ids=["a page's header", "its data", "the footer"])
def test_a_part_that_is_damaged_inside_is_named(stored, place):
    [part] = stored.glob("parts/*.parquet")
    data = bytearray(part.read_bytes())
    data[place : place + 40] = b"\xff" * 40
    part.write_bytes(data)
    with pytest.raises(BadInput, match=f"{part.name}: this file cannot be read .* Restore it"):
        collect(stored)


def test_without_file_locks_a_second_run_is_still_refused(tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / f".claim {socket.gethostname()} {os.getpid()} 1.0 killed").touch()
    with holding(tmp_path):
        assert holder(tmp_path) == (socket.gethostname(), os.getpid())
        with pytest.raises(BadInput, match="another run is using"), holding(tmp_path):
            pass
    assert holder(tmp_path) is None


def test_a_newer_format_asks_for_an_upgrade(stored):
    [part] = stored.glob("parts/*.parquet")
    pq.write_table(pq.read_table(part).replace_schema_metadata({"specdec_bench.format_version": "99"}), part)
    with pytest.raises(BadInput, match="format version 99"):
        load(stored)


def test_the_folder_above_points_to_the_right_one(stored):
    with pytest.raises(BadInput, match=r"Did you mean results/local\?"):
        load("results")


def test_a_write_that_breaks_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), replacing(tmp_path / "file") as file:
        file.write(b"half")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
