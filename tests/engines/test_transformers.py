"""The embedded engine, on the real SmolLM2."""

import pytest

import specdec_bench
from specdec_bench.cells.schema import Sampling
from specdec_bench.engines.protocol import Message
from specdec_bench.engines.transformers.generation import Generator
from specdec_bench.engines.transformers.wire import Generate, Prompt, Score, Settings
from specdec_bench.measure.token_scores import add_scores
from specdec_bench.results.parity.evidence import ParityPass, ScoredReply
from specdec_bench.results.parity.judge import judge_parity

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
COPYING = "Repeat this list exactly: red fox, blue jay, green frog, grey wolf, red fox, blue jay, green frog."
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def generator(model, method="none", draft_length=0, draft_model=None):
    """It gets one thread: beside other tests, several spend most of their time spinning for each other."""
    args = {"dtype": "float32"}
    return Generator(Settings("0", "x", model, "cpu", None, 1, args, method, draft_length, draft_model, {}))


def generate(engine, text=COPYING, max_tokens=24, temperature=0, seed=0):
    """The steps' chunks, the last chunk, and how many tokens the target read in each pass."""
    chunks, widths = [], []
    hook = engine._target.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: widths.append(ids[0].shape[1])
    )
    prompt = Prompt(messages=[Message("user", text)])
    engine.generate(
        engine.tokenize(prompt), Generate(prompt, seed, max_tokens, temperature, 1.0, 0, 0.0, 1.0, False), chunks.append
    )
    hook.remove()
    return [chunk.token_ids for chunk in chunks[:-1]], chunks[-1], widths


def flat(steps):
    return [token for step in steps for token in step]


@pytest.mark.parametrize(
    ("model", "method", "drafter"),
    [(SMALL, "ngram", None), (LARGER, "draft_model", SMALL)],
)
def test_greedy_output_is_the_baselines_and_the_counts_are_exact(model, method, drafter):
    plain, drafting = generator(model), generator(model, method, 3, drafter)
    for text in (COPYING, "Why is the sky blue?"):
        steps, last, widths = generate(drafting, text)
        assert flat(steps) == flat(generate(plain, text)[0])
        assert (widths[0], len(steps[0]), len(widths)) == (last.prompt_tokens, 1, len(steps))
        drafts = [width - 1 for width in widths[1:]]
        assert (last.drafts.drafted, last.drafts.verify_steps) == (sum(drafts), sum(map(bool, drafts)))
        # Only the last step can end on an accepted draft, without a token of the target's own.
        assert last.drafts.accepted - sum(len(step) - 1 for step in steps) in (0, 1)
        assert text != COPYING or last.drafts.accepted > 3
        if drafter:
            assert set(drafts[:-3]) == {3}


def test_a_drafter_that_is_the_target_is_always_accepted_at_any_temperature():
    engine = generator(SMALL, "draft_model", 3, SMALL)
    steps, last, _ = generate(engine, "Invent a name for a ship, and explain it.", temperature=2.0, seed=1)
    assert last.drafts.accepted == last.drafts.drafted > 0
    again, other = (generate(engine, "Invent a name for a ship, and explain it.", 9, 2.0, seed)[0] for seed in (1, 2))
    assert again == steps[:3] != other


def test_the_target_passes_speculations_samples_and_fails_the_drafters_own():
    target, drafter = generator(LARGER), generator(SMALL, "ngram", 3)
    texts = (COPYING, "Why is the sky blue?", "Invent a name for a ship, and explain it.")

    def scored(writer, scorer, temperature):
        replies = [ScoredReply(prompt_id=text, tokens=0) for text in texts]
        for seed, reply in enumerate(replies):
            ids = flat(generate(writer, reply.prompt_id, 40, temperature, seed)[0])
            scores = scorer.score(Score(Prompt(messages=[Message("user", reply.prompt_id)]), ids))
            add_scores(reply, ids, scores, Sampling(temperature=temperature))
        return ParityPass(scored=replies)

    plain = generator(SMALL)
    assert judge_parity(scored(drafter, drafter, 0.7), scored(plain, plain, 0.7)).parity == "pass"
    assert judge_parity(scored(drafter, target, 0), scored(target, target, 0)).parity == "fail"


def test_a_template_that_writes_the_bos_token_gives_a_prompt_with_one():
    engine = generator(SMALL)
    tokenizer = engine._tokenizer
    tokenizer.add_bos_token, tokenizer.chat_template = True, "{{ bos_token }}{{ messages[0].content }}"
    for prompt in (Prompt(messages=[Message("user", "Hello")]), Prompt(text="Hello")):
        assert engine.tokenize(prompt).count(tokenizer.bos_token_id) == 1


def test_a_cell_runs_end_to_end(tmp_path):
    (tmp_path / "prompts.txt").write_text(COPYING)
    (tmp_path / "cell.yaml").write_text(
        f"model: {SMALL}\nspeculation: {{method: ngram, draft_length: 3}}\nsampling: {{max_tokens: 20}}\n"
        "workloads: [{dataset: prompts.txt, warmup: 1}]"
    )
    results = specdec_bench.run(tmp_path / "cell.yaml", out=tmp_path / "out")
    assert list(results.jobs["status"]) == ["done", "done"], list(results.jobs["error"])
    assert list(results.quality().loc[0, ["state", "check", "wrong_share"]]) == ["pass", "scored", 0]
    baseline, job = results.requests.to_dict("records")
    assert list(job["token_ids"]) == list(baseline["token_ids"]) and "red fox" in job["text"].lower()
    assert results.jobs.loc[1, "tokens_per_step"] == (job["output_tokens"] - 1) / (len(job["chunk_ms"]) - 1) > 1
