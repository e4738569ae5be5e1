"""What a log and a cell hold in private reaches neither the results folder, nor an upload, nor a report."""

import json
import re
import stat
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import specdec_bench
from specdec_bench.measure.launch_files import write_launch
from specdec_bench.results.access import restrict
from specdec_bench.results.storage import upload
from specdec_bench.runners.batches import Manifest, new_batch
from specdec_bench.secrets import Vault
from tests.bench import cli

MARK = re.compile(r"Zq7(\w+?)Zq7")


def mark(name):
    return f"Zq7{name}Zq7"


def marks_in(folder):
    def text(file):
        if file.suffix != ".parquet":
            return file.read_text(errors="replace")
        return str([pq.read_table(file).to_pylist(), pq.read_metadata(file).metadata])

    return {name for file in folder.rglob("*") if file.is_file() for name in MARK.findall(f"{file} {text(file)}")}


def open_files(folder):
    return [file for file in folder.rglob("*") if file.is_file() and file.stat().st_mode & 0o077]


def logged(number):
    call = {"id": mark("call"), "type": "function", "function": {"name": mark("f"), "arguments": mark("arguments")}}
    messages = [
        {"role": "system", "content": mark("system")},
        {"role": "user", "name": mark("name"), "content": f"{mark('user')} <secret:API_KEY>", "note": mark("unsent1")},
        {"role": "assistant", "content": mark("earlier"), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": mark("call"), "content": mark("result")},
    ]
    body = {
        "model": mark(f"unsentmodel{number}"),
        "messages": messages,
        "tools": [{"type": "function", "function": {"name": mark("f"), "description": mark("description")}}],
        "stop": [mark("stop")],
        "user": mark("customer"),
        "max_tokens": 4,
        "aws_secret_access_key": mark("unsent2"),
        "extra_body": {"azure_ad_token": mark("unsent3")},
        "metadata": {"headers": {"authorization": mark("unsent4")}},
    }
    beside = {name: mark(f"unsent{name}") for name in ("api_key", "response", "requester_ip_address", "anything")}
    return {"id": mark("id"), "category": mark("category"), "timestamp_s": number / 9, "request": body, **beside}


def test_a_marker_in_every_field_of_a_log_and_a_cell_is_stored_only_where_it_is_public(bench):
    bench.prompts(*map(logged, range(3)), {"timestamp_s": 0, "messages": [mark("faulty")]}).chmod(0o600)
    bench.standin(reply_text=mark("reply"))
    engine = {
        "args": {"enable_auto_tool_choice": True, "tool_call_parser": "hermes", "hf_token": mark("argument")},
        "env": {"HF_TOKEN": mark("variable")},
    }
    extra = {
        "api_key": mark("extra"),
        "route": {"extra_headers": {"X-Tenant": mark("header")}, "k": mark("underAnyOtherKey")},
    }
    workload = {"replay": True, "arrivals": "recorded", "skip_unusable": True, "name": mark("workload")}
    cell = bench.cell(name=mark("cell"), engine=engine, sampling={"extra_body": extra}, workload=workload)
    ran = cli("run", cell, "--upload", Path("remote").absolute().as_uri())
    assert ran.returncode == 0, ran.stderr
    bench.write("reports/run.txt", ran.stdout + ran.stderr)
    for form in ("txt", "html", "md", "csv", "json"):
        assert cli("report", bench.out, "--details", "-o", f"reports/report.{form}").returncode == 0
    public = {"id", "category", "workload", "cell"}
    assert marks_in(bench.out) == marks_in(Path("remote")) == public and marks_in(Path("reports")) <= public
    assert cli("report", bench.out, "-o", "new.html").returncode == 0 and not Path("new.html").stat().st_mode & 0o077
    assert stat.S_IMODE(bench.out.stat().st_mode) == 0o700 and not open_files(Path("remote"))
    assert not open_files(bench.out / "parts") + open_files(bench.out / "launches")


@pytest.mark.parametrize("replay", [False, True])
def test_the_engine_gets_the_cells_credentials_and_none_of_the_logs(bench, serve, monkeypatch, replay):
    bench.prompts(logged(0))
    server, extra = serve(), {"extra_body": {"api_key": mark("extra")}}
    monkeypatch.setenv("API_KEY", mark("extra"))
    bench.measure(server, sampling=extra, workload={"replay": replay, "warmup": 0})
    [sent] = server.requests
    assert sent["api_key"] == mark("extra") and "<secret:API_KEY>" in json.dumps(sent["messages"])
    assert "unsent" not in json.dumps(sent) and "extra" not in marks_in(bench.out)


@pytest.mark.parametrize(
    "changes",
    [
        {"workload": {"chat_template_args": {"api_key": "hunter22"}}},
        {"workload": {"system_prompt": "Call it with sk-proj-Aa0123456789-hunter22."}},
        {"model": "https://me:hunter22@127.0.0.1/model"},
    ],
)
def test_a_credential_where_it_cannot_be_hidden_is_refused(bench, changes):
    mistakes = " ".join(bench.mistakes(bench.cell(**changes)))
    assert "secrets are never stored" in mistakes and "hunter22" not in mistakes


def test_a_logs_credential_cannot_be_kept(bench):
    [mistake] = bench.mistakes(bench.cell(workload={"replay": True, "keep_fields": "azure_ad_token"}))
    assert "is a credential" in mistake


def test_a_header_is_a_secret_unless_it_is_known_to_be_none():
    plain = {"User-Agent": "Bench/1.0", "X-Team": "search", "anthropic-version": "2023-06-01"}
    hidden = Vault().hide({"headers": plain | {"X-Gate": "Hunter22"}})["headers"]
    assert hidden.pop("X-Gate").startswith("<secret:") and hidden == plain


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "expected"),
    [(0o644, 0o755, 0o755), (0o640, 0o755, 0o750), (0o600, 0o755, 0o700), (0o644, 0o700, 0o700)],
)
def test_results_are_no_more_readable_than_their_source(bench, file_mode, folder_mode, expected):
    source, other = bench.write("data/log.jsonl", ""), bench.write("out/notes.txt", "")
    for path, mode in ((source, file_mode), (source.parent, folder_mode), (other, 0o644), (other.parent, 0o755)):
        path.chmod(mode)
    Path("out/parts").mkdir()
    Path("out/parts").chmod(0o755)
    restrict(Path("out"), [source])
    modes = [stat.S_IMODE(Path(name).stat().st_mode) for name in ("out/parts", "out", other)]
    assert modes == [expected, 0o755, 0o644]


def test_an_upload_leaves_out_the_text_of_earlier_runs_once_the_cell_stores_none(bench):
    bench.prompts({"prompt": mark("user"), "max_tokens": 4})
    bench.standin(reply_text=mark("reply"))
    for store_text in (True, None):
        bench.run(baseline=False, workload={"replay": True, "store_text": store_text})
    upload(bench.out, url := Path("remote").absolute().as_uri())
    assert "reply" in marks_in(bench.out) and not marks_in(Path("remote"))
    assert specdec_bench.load(url).jobs["status"].tolist() == ["done"]


@pytest.mark.parametrize("has_manifest", [False, True])
def test_cancel_removes_the_prompts_that_a_killed_run_left(bench, has_manifest):
    bench.prompts({"prompt": mark("user")})
    batch = new_batch(bench.out)
    write_launch(bench.out, specdec_bench.plan(bench.cell(workload={"replay": True})).launches[0], batch.private)
    (bench.out / "rosters").mkdir()
    if has_manifest:
        batch.write(Manifest("local", []))
    assert marks_in(bench.out) == {"user"}
    assert cli("cancel", bench.out).returncode == 0 and not marks_in(bench.out)
