"""The causes of a speed-up in words, each with what to try."""

from specdec_bench.analysis.explain.causes import Cause, CauseKind

_CAUSES: dict[CauseKind, tuple[str, str]] = {
    "never right": (
        "the drafter is almost never right: its first token is accepted in {0:.0%} of steps",
        "A drafter must be made for this checkpoint, tokenizer and chat template. A lookup needs replies that repeat.",
    ),
    "few drafts": (
        "only {0:.0%} of its steps have a draft",
        "A lookup needs replies that repeat earlier text. Try a shorter match, or a trained drafter.",
    ),
    "context": (
        "acceptance falls for prompts of over {0:,.0f} tokens, from {1:.2f} tokens a step to {2:.2f}",
        "Use a drafter that was trained on longer contexts, and check its position limit and RoPE settings.",
    ),
    "reply position": (
        "acceptance falls past token {0:,.0f} of a reply, from {1:.2f} tokens a step to {2:.2f}",
        "Train the drafter on whole replies, reasoning included.",
    ),
    "graphs off": (
        "it runs without the full CUDA graphs that the baseline has",
        "The engine's log says what turned them off. Try another attention backend, or one fixed length.",
    ),
    "graphs too small": (
        "a step has {0:,.0f} tokens, and the CUDA graphs hold only {1:,.0f}",
        "Raise the largest graph's size, or draft less at this load.",
    ),
    "overlap off": (
        "the engine does not overlap scheduling with the GPU's work for this method, as it does for the baseline",
        "Try a newer version, or a method that keeps it.",
    ),
    "cache room": (
        "the KV cache is too small for this load with speculation",
        "Give the cache more memory, or use an FP8 cache or a shorter draft.",
    ),
    "cache hits": (
        "the prefix cache's hit rate falls from {1:.0%} to {0:.0%}",
        "Try a newer version or another method. If prefixes are short, try a smaller block size.",
    ),
    "prefills": (
        "prefills interrupt it: {0:.0%} of its decode time is spent waiting for them, against {1:.0%}",
        "Try a lower limit on a step's tokens, or run prefills elsewhere.",
    ),
    "host": (
        "the GPU waits for its host: it is busy {0:.0%} of the time, against {1:.0%}",
        "Give the engine faster cores of its own, and check that CUDA graphs cover the drafter.",
    ),
    "batch": (
        "verifying is no longer cheap in this batch: a step costs {0:.2f}, against {1:.2f} at a load of {2:g}",
        "Try a shorter draft at this load.",
    ),
}


def evidence(cause: Cause) -> str:
    text = _CAUSES[cause.kind][0].format(*cause.figures)
    if cause.kind == "cache room":
        preempted, room, before = cause.figures
        seen = [f"it holds {room:,.0f} tokens against {before:,.0f}"] if room and before else []
        text += ": " + ", and ".join([*seen, *([f"{preempted:,.0f} requests were preempted"] if preempted else [])])
    return text


def what_to_try(cause: Cause) -> str:
    return (
        "If the gain is too small, spread this load over more replicas."
        if cause.is_remedy_tried
        else _CAUSES[cause.kind][1]
    )
