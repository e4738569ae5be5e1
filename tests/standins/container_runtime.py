"""Records how it was called as a container runtime, or as srun with pyxis, and runs the command on the host.

A real srun, if there is one, still starts the tasks of an MPI step.
"""

import json
import os
import re
import sys
from pathlib import Path


def install(folder, name):
    program = folder / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "{folder}/calls" {name} "$@"\n')
    program.chmod(0o755)
    return f"{program.parent}:{os.environ['PATH']}"


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def main(journal, name, verb, *arguments):
    with Path(journal).open("a") as file:
        print(json.dumps([name, verb, *arguments]), file=file)
    words = [word for word in arguments if not word.startswith("-")]
    if verb in ("image", "--help"):
        print("--container-image" if name == "srun" else os.environ.get("IMAGE_ID", "sha256:1"))
    elif verb == "pull":
        sys.exit("Trying to pull...\nError: manifest unknown")
    elif name == "enroot":
        image = next(place for place, word in enumerate(arguments) if word.endswith(".sqsh"))
        os.execvp("sh", ["sh", arguments[arguments.index("--rc") + 1], *arguments[image + 1 :]])
    elif verb in ("run", "exec") or name == "srun":
        entrypoint = [word.partition("=")[2] for word in arguments if word.startswith("--entrypoint=")]
        command = [*entrypoint, *arguments[arguments.index(words[0]) + (name != "srun") :]]
        os.environ.update(word.split("=", 2)[1:] for word in arguments if re.match(r"--env=\w+=", word))
        if "--mpi=pmix" in arguments:
            options = [word for word in (verb, *arguments[: -len(command)]) if not word.startswith("--container-")]
            os.execv("/usr/bin/srun", ["srun", *options, *command])
        elif command[0] == "python3" and "vllm" in command[-1]:
            print("0.32.0")
        else:
            os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
