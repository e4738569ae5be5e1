"""Prompts for warm-up, which no workload contains."""

from specdec_bench.workloads.conversation import Conversation

_PLACES = ("harbour", "orchard", "bakery", "library", "workshop", "glacier", "market")


def warmup_conversations(count: int) -> list[Conversation]:
    """They repeat themselves, so that lookup methods find a match and warm up their verify step too."""
    conversations = []
    for number in range(count):
        sentence = f"Lamp {number + 1} lights the old {_PLACES[number % len(_PLACES)]} at dusk."
        text = f"Continue this pattern five times: {sentence} {sentence}"
        conversations.append(Conversation(f"warmup-{number}", "warmup", (text,)))
    return conversations
