"""Give real prompts their `prompt_tokens`, and say before any launch if the text cannot have that length."""

from collections.abc import Iterable, Sequence

from specdec_bench.results.kinds import JobWarning, WarningKind
from specdec_bench.workloads import documents
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.reading import MAX_HELD_MIB

_FEWEST_BYTES_PER_TOKEN, _USUAL_BYTES_PER_TOKEN, _MOST_BYTES_PER_TOKEN = 2, 4, 5


class WrongLength(Exception):
    pass


def at_length(
    drawn: Sequence[Conversation], data_set: Iterable[Conversation], tokens: int, seed: int
) -> tuple[tuple[Conversation, ...], list[JobWarning]]:
    if (mib := len(drawn) * tokens * documents.SPARE_CHARACTERS_PER_TOKEN / 2**20) > MAX_HELD_MIB:
        cause = f"{len(drawn):,} prompts of {tokens:,} tokens take about {mib:,.0f} MiB"
        raise WrongLength(f"{cause}, and the limit is {MAX_HELD_MIB:,}. Set 'requests' to draw fewer.")
    pool = documents.documents_of(data_set, tokens)
    made = tuple(documents.with_length(each, tokens, pool, seed) for each in drawn)
    least = min(len(each.turns[0].encode()) for each in made)
    asking = max((documents.cut(each, 0) for each in made), key=lambda each: len(each.turns[0]))
    if len(asking.turns[0]) > _MOST_BYTES_PER_TOKEN * tokens:
        cause = f"the question of '{asking.prompt_id}', which is never cut, is longer than {tokens:,} tokens"
        raise WrongLength(f"{cause}. Raise 'prompt_tokens'.")
    cause = f"all these documents together have about {least // _USUAL_BYTES_PER_TOKEN:,} tokens, and none is repeated"
    remedy = f"For {tokens:,}, use a dataset with more text."
    if least < _FEWEST_BYTES_PER_TOKEN * tokens:
        raise WrongLength(f"{cause}. {remedy}")
    may_lack = least < _MOST_BYTES_PER_TOKEN * tokens
    return made, [WarningKind.PROMPT_LENGTH.warning(f"{cause}, so the job may fail. {remedy}")] if may_lack else []
