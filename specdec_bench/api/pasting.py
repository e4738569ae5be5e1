"""Ask a job's engine how a deployment would get its speculation."""

from collections.abc import Sequence

from specdec_bench.analysis.experiments import Choice


def setting_to_paste(choice: Choice, lengths: Sequence[tuple[int, int, int]] | None) -> str | None:
    """None for results of an engine that this installation does not know, which must still open."""
    try:
        from specdec_bench.cells.schema import Speculation
        from specdec_bench.engines.registry import engine_names, get_engine

        if choice.first["engine"] not in engine_names():
            return None
        engine = get_engine(choice.first["engine"])
        speculation = Speculation.model_validate(choice.first.speculation | {"draft_length": choice.draft_length})
    except (ImportError, ValueError):
        return None
    return engine.schedule_to_paste(speculation, lengths) if lengths else engine.setting_to_paste(speculation)
