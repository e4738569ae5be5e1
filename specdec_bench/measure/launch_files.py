"""Write a launch to its file, and read it back."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from specdec_bench.engines.registry import engine_names
from specdec_bench.errors import BadInput
from specdec_bench.planning.model import Launch
from specdec_bench.results.files import launch_file, replacing
from specdec_bench.text_files import decode, read_bytes
from specdec_bench.workloads.conversation import Conversation

_MAX_FILE_MIB = 8192
_PROMPTS = TypeAdapter(tuple[Conversation, ...])


def write_launch(folder: Path, launch: Launch, private: Path) -> Path:
    """Prompts that must not be stored go into the folder `private`, which the runner removes when it is done."""
    path = launch_file(folder, launch.launch_id)
    if withheld := {job.prompts_hash for job in launch.jobs if not job.workload.store_text}:
        private.mkdir(0o700, parents=True, exist_ok=True)
        for key in withheld:
            if not (copy := private / f"{key}.json").exists():
                with replacing(copy) as file:
                    file.write(_PROMPTS.dump_json(launch.prompts[key]))
        rest = {key: () if key in withheld else prompts for key, prompts in launch.prompts.items()}
        launch = launch.model_copy(update={"prompts": rest, "private_prompts": str(private.relative_to(folder))})
    with replacing(path, like=path.parents[1]) as file:
        file.write(launch.model_dump_json(indent=1).encode())
    return path


def read_launch(path: Path) -> Launch:
    remedy = "Name a launches/*/launch.json from a results folder."
    try:
        launch = Launch.model_validate_json(decode(read_bytes(path, _MAX_FILE_MIB), path))
    except ValidationError as failure:
        first = failure.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise BadInput.at(path, f"this is not a launch file that this release can read ({cause}). {remedy}") from None
    if launch.setup.engine.name not in engine_names():
        raise BadInput.at(path, f"there is no engine '{launch.setup.engine.name}' here. Install its package.")
    if launch.private_prompts:
        private = path.resolve().parents[2] / launch.private_prompts
        if not private.is_dir():
            raise BadInput.at(path, "its workload stores no text, so its prompts are gone. Use 'run --rerun'.")
        lacking = (key for key, prompts in launch.prompts.items() if not prompts)
        launch.prompts.update({key: _PROMPTS.validate_json((private / f"{key}.json").read_bytes()) for key in lacking})
    if any(job.unavailable or not launch.prompts.get(job.prompts_hash) for job in launch.jobs):
        raise BadInput.at(path, f"this launch lacks the prompts of a job. {remedy}")
    return launch
