"""What the runners ask of a launch before it starts."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import uvloop

from specdec_bench.machine.containers import DAEMON_RUNTIMES, Container, is_file_image
from specdec_bench.machine.leftovers import remove_leftovers
from specdec_bench.machine.mounts import Mount
from specdec_bench.measure.provenance import Fingerprinter
from specdec_bench.planning.model import Launch
from specdec_bench.results.settings import Fingerprint
from specdec_bench.runners.protocol import Notify


def container_obstacles(launch: Launch, runtimes: str, check_paths: bool = True) -> Iterator[str]:
    image, runtime = str(launch.setup.engine.container), launch.site.container_runtime
    if not runtime:
        cause = f"needs a container runtime for the image {image}, and this runner has none"
        remedy = f"Set 'container_runtime' in a profile to {runtimes}"
        yield f"{cause}. {remedy}; or use an installed engine, with --set engine.container=null."
        return
    if is_file_image(image) and runtime in DAEMON_RUNTIMES:
        yield f"needs {runtime} to run the file {image}, which it cannot. Name an image, or use apptainer."
    own = Container(launch.setup, launch.site).own_mounts(None)
    for path in dict.fromkeys(path for mount in own for path in (mount.host, mount.inside)):
        if set(path) & {":", ","}:
            yield f"needs {path} in its container, but a mount cannot have ':' or ',' in it. Use a link without them."
    given = list(map(Mount.parse, launch.site.mounts))
    models = filter(None, (launch.setup.model, launch.setup.speculation.draft_model))
    paths = [image, *(mount.host for mount in given)]
    paths += [model for model in models if not any(mount.holds(model) for mount in given)]
    paths = [path for path in paths if path.startswith("/")]
    for path in paths if check_paths else []:
        if not os.path.exists(path):
            yield f"needs {path}, which does not exist. Correct it in the cell or the profile."


class LocalImages:
    """Docker or Podman is made ready before any launch claims a GPU, which a leftover container may still hold."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._has_removed_leftovers = False
        self._lacks: dict[str, list[str]] = {}

    def fetch(self, launch: Launch) -> list[str]:
        """Return why the launch's image cannot be had."""
        runtime, container = launch.site.container_runtime, Container(launch.setup, launch.site)
        if runtime not in DAEMON_RUNTIMES:
            return []
        if not self._has_removed_leftovers:
            self._has_removed_leftovers = True
            for name in remove_leftovers(str(runtime)):
                self._notify(f"Removed the container {name}, which an earlier run left behind.")
        if (image := container.image) and image not in self._lacks:
            self._lacks[image] = []
            if not container.state():
                self._notify(f"The image {image} is not on this machine. Pulling it, if that is allowed.")
                if cause := container.pull():
                    remedy = f"Correct 'engine.container', or get the image with '{runtime} pull'"
                    self._lacks[image] = [f"needs the image {image}, which {runtime} cannot get ({cause}). {remedy}."]
        return self._lacks.get(image, [])


def take_fingerprint(fingerprinter: Fingerprinter, launch: Launch) -> Fingerprint:
    # On a thread, because a notebook's own thread already runs an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(uvloop.run, fingerprinter.take(launch)).result()
