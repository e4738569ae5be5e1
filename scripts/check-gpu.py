"""Run the embedded engine on this machine's first GPU, and set its telemetry beside nvidia-smi's.

    python scripts/check-gpu.py TOKENIZER

TOKENIZER is a folder or hub name with a chat template. The checkpoints are made on the spot, untrained.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import specdec_bench


def make_checkpoints(tokenizer_name: str, folder: Path) -> None:
    """The drafter is the target without its last layers, which are damped so that the two often agree."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 16, "num_hidden_layers": 12}
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes))
    for layer in model.to(torch.bfloat16).model.layers[2:]:
        layer.mlp.down_proj.weight.data *= 0.03
        layer.self_attn.o_proj.weight.data *= 0.03
    for name, layers in (("target", 12), ("drafter", 2)):
        model.model.layers, model.config.num_hidden_layers = model.model.layers[:layers], layers
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


def sample(readings: list[tuple[float, ...]]) -> None:
    query = ["nvidia-smi", "--id=0", "--query-gpu=power.draw,memory.used", "--format=csv,noheader,nounits"]
    while True:
        readings.append((time.time(), *map(float, subprocess.check_output(query, text=True).split(","))))
        time.sleep(0.25)


def main(tokenizer: str, folder: Path) -> None:
    make_checkpoints(tokenizer, folder)
    rule = {"name": "seen", "when": {"not_gpu": "sm0"}, "action": "warn", "reason": "The rules see an architecture."}
    drafter = "{{ './drafter' if method == 'draft_model' else none }}"
    cell = {
        "matrix": {"method": ["ngram", "draft_model"]},
        "model": "./target",
        "gpus": 1,
        "speculation": {"method": "{{ method }}", "draft_length": 3, "draft_model": drafter},
        "sampling": {"max_tokens": 96, "ignore_eos": True},
        "workloads": [{"dataset": "builtin:mixed", "requests": 6}],
        "rules": {"add": [rule]},
    }
    (folder / "cell.yaml").write_text(json.dumps(cell))
    readings: list[tuple[float, ...]] = []
    threading.Thread(target=sample, args=(readings,), daemon=True).start()
    subprocess.run([sys.executable, "-m", "specdec_bench", "run", folder / "cell.yaml", "--out", folder / "out"])
    for job in specdec_bench.load(folder / "out").jobs.query("status == 'done'").itertuples():
        provenance = json.loads(job.provenance)
        end_s = datetime.fromisoformat(provenance["finished_at"]).timestamp()
        _, watts, mib = zip(*(each for each in readings if end_s - job.duration_s < each[0] < end_s), strict=True)
        print(
            f"{job.method} on {provenance['gpus'][0]} ({provenance['gpu_architecture']}), parity {job.parity}: "
            f"{job.energy_j / job.duration_s:.0f} W and {job.peak_gpu_memory_gib:.2f} GiB; "
            f"nvidia-smi {fmean(watts):.0f} W and {max(mib) / 1024:.2f} GiB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__), Path(name))
