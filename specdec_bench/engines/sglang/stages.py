"""SGLang's own checks of a command, up to where it would load weights. Only `validating.py` runs this."""

from collections.abc import Iterator

from sglang.srt.server_args import prepare_server_args


def stages(arguments: list[str]) -> Iterator[str]:
    # Without a device it looks for one, and stops. In older versions, parsing also resolves the settings.
    yield "flags"
    settings = prepare_server_args(["--device", "cuda", *arguments])
    yield "config"
    if hasattr(settings, "resolve_once"):
        settings.resolve_once()
    settings.check_server_args()
