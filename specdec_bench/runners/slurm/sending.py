"""Render and send one sbatch script through submitit. All that we rely on in that package is here.

submitit gives sbatch this process's environment and waits for it without limit, so `main` runs in a child.
"""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, TextIO

import msgspec

NO_ANSWER_S = 60
# The harness runs once, outside any container, and in place of the batch shell, so that it gets the signals.
_PYTHON = f"exec {shlex.quote(sys.executable)} -P"
_TASK_ID = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"


class Script(msgspec.Struct, frozen=True):
    name: str
    folder: str
    module: list[str]
    """Each task runs this Python module, with these arguments."""
    minutes: int
    options: dict[str, Any]
    """These are sbatch's, by their long names."""
    setup: list[str]
    nodes: int = 1
    tasks: int = 1
    at_once: int = 1

    @property
    def spare_pickle(self) -> Path:
        return Path(self.folder, f"{self.name}.pkl")

    def parameters(self) -> dict[str, Any]:
        # submitit gives a task its pickle only once it has read an id from sbatch. If it was cut off before that, or
        # the site's sbatch answers in other words, the task would hold its GPUs for a minute and then fail.
        own = f'{shlex.quote(self.folder)}/"{_TASK_ID}"_submitted.pkl'
        link = f"ln -s {self.spare_pickle.name} {own} 2>/dev/null"
        return {
            "job_name": self.name,
            "time": self.minutes,
            "nodes": self.nodes,
            "array_parallelism": self.at_once,
            "additional_parameters": {name: value for name, value in self.options.items() if value is not False},
            "setup": [link, "export SUBMITIT_LOG_LEVEL=WARNING", *self.setup],
            "use_srun": False,
            "stderr_to_stdout": True,
            "wckey": None,
        }

    def text(self) -> str:
        """submitit has no public way to show a script without Slurm, which is one reason for its exact pin."""
        from submitit.slurm.slurm import _make_sbatch_string

        command = f"{_PYTHON} -u -m submitit.core._submit {shlex.quote(self.folder)}"
        count = self.tasks if self.tasks > 1 else None
        return _make_sbatch_string(command, self.folder, map_count=count, **self.parameters())


def _read_answer(sbatch: subprocess.Popen[bytes], stdout: TextIO, stderr: TextIO, verbose: bool = False) -> None:
    """submitit's own reader kills an sbatch whose output is not UTF-8, as a site's notice may be."""
    for stream, answer in zip((stdout, stderr), sbatch.communicate(), strict=True):
        stream.write(answer.decode(errors="replace"))


def _send(script: Script) -> str:
    from submitit import SlurmExecutor
    from submitit.core import utils
    from submitit.helpers import DelayedSubmission

    utils.copy_process_streams = _read_answer  # type: ignore[assignment]
    # A task becomes our module. That drops submitit's signal handlers, and keeps our classes out of the pickle.
    command = [sys.executable, "-P", "-m", *script.module]
    DelayedSubmission(os.execv, sys.executable, command).dump(script.spare_pickle)
    executor = SlurmExecutor(script.folder, python=_PYTHON)
    executor.update_parameters(**script.parameters())
    first, *_ = executor.map_array(os.execv, [sys.executable] * script.tasks, [command] * script.tasks)
    return first.job_id.partition("_")[0]


def main(encoded: str) -> None:
    """Print the id that submitit read, or exit with the cause."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"sbatch timed out after {NO_ANSWER_S} s")  # submitit then kills it.

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(NO_ANSWER_S)
    try:
        print(_send(msgspec.json.decode(encoded, type=Script)))
    except (RuntimeError, OSError) as error:
        cause = error.__cause__ or error
        sys.exit(getattr(cause, "stderr", None) or getattr(cause, "output", None) or str(cause))


if __name__ == "__main__":
    main(*sys.argv[1:])
