"""`init --from` turns a deployment into a cell whose `current` launch has the same settings."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

import specdec_bench
from specdec_bench.api.starting_out import cells_from
from specdec_bench.cells.schema import EngineSettings
from specdec_bench.importing.changed_command import changed_command
from specdec_bench.planning.loads import prompts_asked
from tests.bench import cli
from tests.simulation import Noise, changed, experiment, stored

MTP = '{"method": "mtp", "num_speculative_tokens": 2}'
SECRET = "s3cr3t-Value-0123"
ONE_SERVER = {
    "line": f"VLLM_X=on vllm serve acme/big -tp 2 --max-num-seqs=64 --port 8000 --speculative-config '{MTP}'",
    "script": r"""
        #!/bin/bash
        set -euo pipefail
        export VLLM_X=on
        MODEL="${1:-acme/big}"; K=2
        ARGS=(--tensor_parallel_size 2  # Two GPUs.
              --max-num-seqs "${SEQS:-64}")
        ARGS+=(-sc "{\"method\": \"mtp\", \"num_speculative_tokens\": $K}")
        exec vllm serve "$MODEL" \
          "${ARGS[@]}" "$@" 2>&1 | tee log
    """,
    "module": "$ env VLLM_X=on python3 -m vllm.entrypoints.openai.api_server --model acme/big -tp 2 \\ \r\n"
    "  --max-num-seqs 64 --speculative-config.method deepseek_mtp -sc.num_speculative_tokens=2\r\n",
    "config": f"""
        cat > serve.yaml <<EOF
        model: acme/big
        max-num-seqs: 8
        speculative-config: '{MTP}'
        EOF
        VLLM_X=on vllm serve --config serve.yaml --max-num-seqs 64 -tp 2
    """,
    "sourced": f"""
        cat > prod.env <<EOF
        SEQS=64
        EOF
        echo VLLM_X=on > more.env
        source .venv/bin/activate && . prod.env
        set -a; source more.env; set +a
        pip install more && TP=2 &&
          vllm serve --model acme/big --served-model-name big acme/alias -tp $TP --max-num-seqs ${{SEQS:-8}} -sc '{MTP}'
    """,
    "systemd": f"""
        [Unit]
        Description=The server's unit
        [Service]
        ExecStart=vllm serve acme/big -tp 2 \\
          --max-num-seqs 64 -sc '{MTP}'
        Environment="VLLM_X=on"
    """,
    "docker": "sudo docker run -it --rm --gpus all -e VLLM_X=on -p 1:1 vllm/vllm-openai:v1 --model acme/big -tp 2 "
    f"--max-num-seqs 64 -sc '{MTP}'",
    "compose": f"""
        services:
          proxy: {{image: nginx}}
          llm:
            image: vllm/vllm-openai:${{TAG:-v1}}
            environment: [VLLM_X=on]
            command: >
              acme/big -tp 2
              --max-num-seqs 64 -sc '{MTP}'
    """,
    "kubernetes": f"""
        kind: ConfigMap
        metadata: {{name: llm}}
        data: {{serve.yaml: "max_num_seqs: 64"}}
        ---
        kind: Deployment
        spec:
          template:
            spec:
              volumes: [{{name: settings, configMap: {{name: llm}}}}]
              containers:
                - image: vllm/vllm-openai:v1
                  env: [{{name: VLLM_X, value: "on"}}]
                  volumeMounts: [{{name: settings, mountPath: /etc/llm}}]
                  command: [/bin/sh, -c]
                  args:
                    - >-
                      vllm serve acme/big -tp 2 --config /etc/llm/serve.yaml -sc '{MTP}'
    """,
}


@pytest.fixture
def read(bench):
    def read(text, **options):
        Path("cell.yaml").unlink(missing_ok=True)
        [written] = cells_from(str(bench.write("deployment", text)), Path(), **options)
        assert not written.mistakes
        return yaml.safe_load(written.path.read_text()) | {"notes": " ".join(written.notes)}

    return read


def todays_launch():
    [launch] = [each for each in specdec_bench.plan("cell.yaml").launches if each.jobs[0].deployed]
    return launch.preview()[0]


@pytest.mark.parametrize("form", ONE_SERVER)
def test_every_form_of_one_server_gives_the_same_cell(read, form):
    cell = read(ONE_SERVER[form])
    image = {"container": "vllm/vllm-openai:v1"} if form in ("docker", "compose", "kubernetes") else {}
    own = {"tensor_parallel": 2, "prefix_cache": True, "args": {"max_num_seqs": 64}, "env": {"VLLM_X": "on"}}
    assert (cell["model"], cell["engine"]) == ("acme/big", {"name": "vllm"} | image | own)
    assert cell["current"] == {"method": "mtp", "draft_length": 2} and cell["matrix"]["draft_length"] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "vllm serve a/b -O3 -cc.pass_config.fuse true -cc.ops+ x,y "
            "-ep -dp 2 --max-model-len 32k --no-enable-prefix-caching",
            ["--optimization-level 3", """'{"pass_config": {"fuse": true}, "ops": ["x", "y"]}'""",
             "--max-model-len 32k", "--data-parallel-size 2 --enable-expert-parallel", "--no-enable-prefix-caching"],
        ),
        (
            "sglang serve --model a/b --tp 4 --speculative-algo NEXTN --speculative-num-steps 2 --disable-radix-cache",
            ["--tp-size 4 --disable-radix-cache", "NEXTN --speculative-num-steps 2", "--max-running-requests 48"],
        ),
        (
            "python -m sglang.launch_server --model-path a/b --speculative-algorithm EAGLE3 "
            "--speculative-draft-model-path a/d "
            "--speculative-num-steps 5 --speculative-eagle-topk 8 --speculative-num-draft-tokens 32",
            ["a/d --speculative-num-steps 5 --speculative-eagle-topk 8 --speculative-num-draft-tokens 32"],
        ),
        (
            "python -m sglang.launch_server --model-path a/b --speculative-algorithm NGRAM",
            ["--speculative-num-draft-tokens 12 --speculative-ngram-max-bfs-breadth 10"],
        ),
        (
            "llama-server -hf a/b --hf-file b-Q4_K_M.gguf -hfd a/d -c 8192 -np 2 "
            "-fa -ngl 99 -ngld 9 --draft-max 6 -ot x=CPU -ot y=CPU",
            ["--hf-repo a/b:Q4_K_M", "--parallel 2 --ctx-size 8192", "--flash-attn on --n-gpu-layers 99",
             "--override-tensor x=CPU,y=CPU", "a/d --spec-draft-n-max 6 --spec-draft-p-min 0.75 --spec-draft-ngl 9"],
        ),
        (
            "LLAMA_ARG_CTX_SIZE=4096 LLAMA_ARG_SPEC_TYPE=ngram-mod llama-server -hf a/b",
            ["--parallel 4 --ctx-size 4096", "--kv-unified", "-n-max 64 --spec-ngram-mod-n-min 48"],
        ),
        ("trtllm-serve --tp_size 4 --trust_remote_code a/b", ["a/b --host", "--trust_remote_code --tp_size 4"]),
    ],
)  # fmt: skip
def test_todays_launch_has_the_lines_settings(read, line, words):
    read(line)
    command = shlex.join(todays_launch().command)
    assert [each for each in words if each not in command] == []


def test_an_options_file_joins_the_flags(bench, read):
    options = {"kv_cache_config": {"enable_block_reuse": False, "dtype": "fp8"}, "cuda_graph_config": None}
    drafter = {"decoding_type": "Eagle", "max_draft_len": 3, "speculative_model_dir": "a/d", "eagle3_one_model": True}
    bench.write("extra.yaml", json.dumps(options | {"speculative_config": drafter}))
    cell = read("trtllm-serve a/b --extra_llm_api_options extra.yaml --kv_cache_free_gpu_memory_fraction 0.7")
    launched = yaml.safe_load(todays_launch().files["options.yaml"])
    assert launched["kv_cache_config"] == options["kv_cache_config"] | {"free_gpu_memory_fraction": 0.7}
    assert launched["cuda_graph_config"] is None and launched["speculative_config"]["eagle3_one_model"]
    assert read(Path("extra.yaml").read_text(), model="a/b")["current"] == cell["current"]


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        ("model: a/b\nmax_model_len: 4096", "vllm"),
        ("model-path: a/b\ncontext-length: 4096", "sglang"),
        ("model: a/b\nmax_seq_len: 4096\nmax_num_tokens: 8192", "trtllm"),
        ("version = 1\n[*]\nc = 8192\n[mine]\nhf = a/b\nnp = 2", "llamacpp"),
    ],
)
def test_a_config_file_shows_its_engine(read, text, engine):
    cell = read(text)
    assert (cell["model"], cell["engine"]["name"], cell["engine"]["max_seq_len"]) == ("a/b", engine, 4096)


def test_a_short_option_of_docker_may_hold_its_value(read):
    cell = read("docker run -ite A=1 -eB=2 -v/data:/m -p1:1 vllm/vllm-openai /m/big")
    assert (cell["model"], cell["engine"]["env"]) == ("/data/big", {"A": "1", "B": "2"})


def test_a_sourced_file_is_read_once_and_unseen_arguments_are_named(bench, read):
    bench.write("prod.env", "export VLLM_X=on\nsource prod.env\ntouch ran")
    cell = read('source prod.env\nvllm serve a/b "$@"')
    assert cell["engine"]["env"] == {"VLLM_X": "on"} and not Path("ran").exists()
    assert "any arguments that the script is given" in cell["notes"]


def test_the_cell_stops_early_and_leaves_half_of_the_prompts_for_verify(read):
    read("docker run vllm/vllm-openai a/b")
    jobs = specdec_bench.plan("cell.yaml").jobs
    assert {(job.workload.requests, prompts_asked(job.workload, job.load)) for job in jobs} == {("auto", 50 / 2)}


def test_paths_in_a_container_become_the_hosts(bench, read):
    bench.write("weights/chat.jinja", "")
    cell = read("docker run -v ./weights:/m own/image /m/big --chat-template /m/chat.jinja", engine="vllm")
    assert (cell["model"], cell["engine"]["args"]["chat_template"]) == tuple(
        str(bench.folder / "weights" / name) for name in ("big", "chat.jinja")
    )


@pytest.mark.parametrize(
    ("config", "method"),
    [({"text_config": {"mtp_num_hidden_layers": 1}}, "mtp"), ({"num_nextn_predict_layers": 0}, "ngram")],
)
def test_without_speculation_the_checkpoint_says_what_to_try(bench, read, config, method):
    bench.write("model/config.json", json.dumps(config))
    cell = read("vllm serve ./model")
    assert (cell["current"], cell["speculation"]["method"]) == ({"method": "none"}, method)


@pytest.mark.parametrize(
    "text",
    [
        f"HF_TOKEN={SECRET} vllm serve a/b --api-key {SECRET} {SECRET}2",
        f"K={SECRET}\nvllm serve a/b --hf-token=$K",
        f"export HF_TOKEN=${{HF_TOKEN:-{SECRET}}}\nvllm serve a/b",
        "export HF_TOKEN=$(cat ~/token)\nvllm serve a/b --api-key $FROM_THE_SHELL",
        f"docker run -e HF_TOKEN={SECRET} --env=MY_PASSWORD={SECRET} -e X=https://me:{SECRET}@h vllm/vllm-openai a/b",
        f"docker run -eHF_TOKEN={SECRET} vllm/vllm-openai a/b",
        f"[Service]\nEnvironment=HF_TOKEN={SECRET}\nExecStart=vllm serve a/b",
        f"llama-server -hf a/b -hft {SECRET}",
        f"model: a/b\nhf-token: {SECRET}\napi-key: [{SECRET}]",
        f"services: {{a: {{image: vllm/vllm-openai, command: [a/b], environment: {{HF_TOKEN: {SECRET}}}}}}}",
    ],
)
def test_secrets_become_references(read, text, monkeypatch):
    monkeypatch.setenv("FROM_THE_SHELL", SECRET)
    cell = read(text)
    assert SECRET not in json.dumps(cell) + Path("cell.yaml").read_text()
    assert "{{ env.HF_TOKEN" in cell["engine"]["env"]["HF_TOKEN"] and "HF_TOKEN is a secret" in cell["notes"]


def test_a_shell_without_the_hub_token_finds_the_same_jobs(read, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    read("HF_TOKEN=$HF_TOKEN vllm serve a/b")
    logged_in = [job.job_id for job in specdec_bench.plan("cell.yaml").jobs]
    monkeypatch.delenv("HF_TOKEN")
    assert [job.job_id for job in specdec_bench.plan("cell.yaml").jobs] == logged_in


def test_no_lookup_is_proposed_where_the_engine_refuses_it(read):
    assert read("sglang serve --model a/b --tp 2 --dp 2 --enable-dp-attention")["speculation"]["method"] == "mtp"


def test_nothing_runs_and_text_stays_text(bench, read):
    program = bench.write("bin/vllm", "#!/bin/sh\ntouch ran\n")
    program.chmod(0o755)
    cell = read("touch ran; nohup bin/vllm serve a/b --port $(touch ran) --chat-template '{{ a }} $(touch ran)'")
    assert not Path("ran").exists() and all(each in cell["notes"] for each in ("'touch'", "'nohup'", "--port"))
    assert "{{ a }} $(touch ran)" in todays_launch().command


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vllm bench serve --model a/b", "deployment: no command that starts a server"),
        ("#\nvllm serve $NO_SUCH_MODEL", "deployment:2: $NO_SUCH_MODEL has no certain value"),
        ("N=1\nif true; then N=2; fi\nvllm serve a/b -tp $N", "deployment:3: $N has no certain value"),
        ("N=1\ngrep -q H100 gpus && N=2\nvllm serve a/b -tp $N", "deployment:3: $N has no certain value"),
        ("source elsewhere.env\nvllm serve a/b -tp ${N:-1}", "deployment:2: $N has no certain value"),
        ("vllm serve a/b --chat-template $'a\\nb'", "only a shell could tell"),
        ("vllm serve a/b -tp $(nproc)", "only a shell could tell"),
        ("vllm serve a/b \\\n# -tp 2\n --dtype half", "deployment:3: this line begins with a flag"),
        ("vllm serve a/b --dtype 'half", "deployment:1: a quote is not closed"),
        ("vllm serve a/b -sc {method:mtp}", "is not a JSON object"),
        ("vllm serve a/b -sc.method mtp", "leaves the draft length to the engine"),
        ("vllm serve a/b --config none.yaml", "none.yaml is not here"),
        ("kv_cache_config: {dtype: fp8}", "give it with --model"),
        ("dtype: half", "Name it with --engine"),
        ("services: {a: {image: vllm, environment: 3}}", "not written as its format has it"),
        ("llama-server -hf a/b --spec-type draft-mtp,ngram-mod", "combines draft-mtp and ngram-mod"),
        ("llama-server -hf a/b --spec-type mpt", "the type mpt cannot be measured"),
    ],
)
def test_what_cannot_be_read_is_refused(bench, text, message):
    result = cli("init", "--from", bench.write("deployment", text))
    assert result.returncode == 2 and message in " ".join(result.stderr.split()) and not Path("cell.yaml").exists()


def test_each_server_gets_a_cell_and_no_file_is_overwritten(bench):
    assert "tune cell-2.yaml" in cli("init", "--from", "vllm serve a/b &\nvllm serve a/c").stdout
    assert "exists" in cli("init", "--from", "vllm serve a/d").stderr and "a/b" in Path("cell.yaml").read_text()


def test_the_report_offers_the_users_command_with_the_change(read, tmp_path):
    cell = read(f"X='a b' vllm serve acme/tiny --no-enable-prefix-caching -sc '{MTP}' --api-key {SECRET} --seed '$(x)'")
    tables = changed(
        experiment({2: 1.5, 3: 1.8}, Noise(launch=0.002)), 2, deployed=True, current_command=cell["current_command"]
    )
    setting = specdec_bench.load(stored(tmp_path / "out", tables)).recommend()["setting"].item()
    new = MTP.replace("2", "3")
    assert f"# Removed: -sc '{MTP}'\n# Added: --speculative-config '{new}'\n" in setting
    assert setting.startswith("""# With the cell's settings, which this command lacks: {"seed": null}""")
    script = f'vllm() {{ printf "%s\\n" "$X" "$@"; }}; API_KEY=k\n{setting}'
    words = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()
    assert words == ["a b", "serve", "acme/tiny", "--no-enable-prefix-caching", "--speculative-config", new,
                     "--api-key", "k", "--seed", "$(x)"]  # fmt: skip


def test_turning_it_off_removes_every_flag_of_the_speculation():
    command = "docker run -p 1:1 x/llama.cpp -m a.gguf -md d.gguf --draft-max 4 -np 1 -ngld 9"
    engine = EngineSettings(name="llamacpp", prefix_cache=True, args={"parallel": 1})
    assert changed_command(command, engine, None, "today's").splitlines() == [
        "# Removed: -md d.gguf --draft-max 4 -ngld 9",
        "docker run -p 1:1 x/llama.cpp -m a.gguf -np 1",
    ]
