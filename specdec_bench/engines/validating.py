"""Judge launches' settings with an engine's own code. This is a script for the engine's Python, and is never imported.

It reads `launches.json` and `stages.py` from its own folder, and prints a line for each launch. `stages(arguments)`
yields the name of each stage of the engine's checks before it runs it.

A failure may as well be this machine's, which has no GPU and perhaps no checkpoint, or ours. So a setting counts as
rejected only if the engine raised what it raises for bad values, and the same stage accepts the model with no settings.
"""

import contextlib
import io
import json
import os
import re
import runpy
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

Stages = Callable[[list[str]], Iterator[str]]
# The default attention backend, too, depends on the GPU. A secret reaches this script only as its marker.
_OF_THE_MACHINE = re.compile(
    r"(?i)\b(cuda|gpus?|rocm|platforms?|devices?|capability|sm_?\d+|hopper|blackwell|installed|install|repository"
    r"|offline|connect\w*|download\w*|attention|secret)\b"
)
_MISSPELT = re.compile(r"(?i)\bunknown [\w ]+: \S+ (valid options|must be one of)")
_NOISE = re.compile(
    r"\d+ validation errors? for \w+\s|Value error, | \[type=\w+, input_value=.*|For further information visit \S+"
)


def _attempt(stages: Stages, arguments: list[str]) -> tuple[list[str], BaseException | None, str]:
    """Return the stages that began, and the error of the last with its words."""
    begun, printed = [], io.StringIO()
    try:
        with contextlib.redirect_stderr(printed):
            for stage in stages(arguments):
                begun.append(stage)
    except SystemExit as error:  # argparse prints its usage, and then the cause.
        said = error.code if isinstance(error.code, str) else printed.getvalue().partition(": error: ")[2]
        return begun, error, _tidy(said) or type(error).__name__
    except Exception as error:
        traceback.print_exc()
        return begun, error, _tidy(str(error)) or type(error).__name__
    return begun, None, ""


def _tidy(text: str) -> str:
    """pydantic puts a field's name on a line of its own, and indents what is wrong with it."""
    return " ".join(_NOISE.sub("", re.sub(r"(?m)^([\w.]+)\n  ", r"\1: ", text)).split())


def _blames_settings(error: BaseException, words: str) -> bool:
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError | ImportError):
        cause = cause.__cause__ or cause.__context__
    of_values = isinstance(error, SystemExit | ValueError | AssertionError | NotImplementedError)
    is_explained = words != type(error).__name__
    holds_anywhere = isinstance(error, SystemExit) or _MISSPELT.search(words) or not _OF_THE_MACHINE.search(words)
    return of_values and is_explained and not cause and bool(holds_anywhere)


def _judge(stages: Stages, arguments: list[str], plain: list[str]) -> dict[str, str]:
    begun, error, words = _attempt(stages, arguments)
    if error is None:
        return {"outcome": "accepted", "detail": ""}
    if begun and _blames_settings(error, words):
        plain_begun, plain_error, _ = _attempt(stages, plain)
        if plain_error is None or len(plain_begun) > len(begun):
            return {"outcome": "rejected", "detail": words}
    return {"outcome": "partly checked" if len(begun) > 1 else "unchecked", "detail": words}


if __name__ == "__main__":
    own_stages = runpy.run_path(str(Path(__file__).with_name("stages.py")))["stages"]
    for key, launch in json.loads(Path(__file__).with_name("launches.json").read_text()).items():
        print("\nSPECDEC-VERDICT", json.dumps({"key": key, **_judge(own_stages, **launch)}), flush=True)
    os._exit(0)  # An engine's threads may never end.
