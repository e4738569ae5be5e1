"""Copy the two tables of a results folder, and what `tune` predicted, in the form that the project keeps in results/.

python scripts/store-run.py SOURCE TARGET [PREFIX...]

Replies and the times of single chunks are left out: they are most of a run's size. Each PREFIX is cut from the paths in
the jobs table, which must leave none of them absolute.
"""

import argparse
import re
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from specdec_bench.results.files import writer_for
from specdec_bench.results.schema import conform

REPLIES = {"token_ids", "text", "reasoning", "tool_calls"}
LEFT_OUT = {*REPLIES, "chunk_ms", "chunk_tokens", "accepted_by_step", "drafted_by_step"}
ABSOLUTE_PATH = re.compile(r"""(?:^|["' =])(/[\w.-]+/[\w./-]+)""")


def without_replies(requests: pa.Table) -> pa.Table:
    return conform(requests.select([name for name in requests.column_names if name not in LEFT_OUT]), requests.schema)


def without_prefixes(jobs: pa.Table, prefixes: list[str]) -> pa.Table:
    for number, field in enumerate(jobs.schema):
        for prefix in prefixes if pa.types.is_string(field.type) else []:
            jobs = jobs.set_column(number, field, pc.replace_substring(jobs[number], f"{prefix.rstrip('/')}/", ""))
    return jobs


def main(source: Path, target: Path, prefixes: list[str]) -> None:
    jobs = without_prefixes(pq.read_table(source / "jobs.parquet"), prefixes)
    if left := ABSOLUTE_PATH.search(str(jobs.to_pylist())):
        sys.exit(f"{source / 'jobs.parquet'} still has the path {left[1]}. Give its start as a PREFIX.")
    target.mkdir(parents=True)
    for name, table in (("jobs", jobs), ("requests", without_replies(pq.read_table(source / "requests.parquet")))):
        with (target / f"{name}.parquet").open("wb") as file, writer_for(file, table.schema) as out:
            out.write_table(table)
    if (source / "tunings").exists():
        shutil.copytree(source / "tunings", target / "tunings")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("prefixes", nargs="*", metavar="prefix")
    main(**vars(parser.parse_args()))
