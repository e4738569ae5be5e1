import pytest
from tokenizers import Tokenizer, models, pre_tokenizers


def test_speed_is_also_counted_in_a_reference_tokenizers_tokens(bench, serve):
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.save("words.json")
    results = bench.measure(serve(reply_text="just three words"), reference_tokenizer="words.json")
    job = results.jobs.loc[0]
    assert (list(results.requests["reference_tokens"]), job["reference_tokens"], job["output_tokens"]) == (
        [3, 3],
        6,
        18,
    )
    assert job["reference_tokens_per_s"] == pytest.approx(job["output_tokens_per_s"] / 3)
    assert job["reference_tpot_ms"] == pytest.approx(job["tpot_ms_mean"] * 8 / 2)


def test_a_tokenizer_that_cannot_be_loaded_costs_no_engine_start(bench):
    bench.write("broken.json", "{")
    jobs = bench.run(reference_tokenizer="broken.json").jobs
    assert jobs["error"].str.contains("cannot be loaded").all() and not bench.starts()
