import json

import msgspec
import pytest

import specdec_bench
from specdec_bench.results.parity.evidence import ParityPass, ScoredReply, one_in
from specdec_bench.results.parity.judge import judge_parity
from tests.bench import cli
from tests.faulty_replies import FAULTS, HEALTHY, Fault, Trial


def verdict(*prompts, candidates=True):
    """Each prompt is the baseline's gap at its second token, and the job's tokens. The baseline's are 1, 2, 3."""
    reference, together = {}, {}
    for name, (gap, tokens) in enumerate(prompts):
        top = [[(token, -1.0), (token + 10, -1.0 - gap)] for token in (1, 2, 3)]
        own = {"candidates": top if candidates is True else candidates}
        reference[str(name)] = {"token_ids": [1, 2, 3], "finish_reason": "length"} | own
        together[str(name)] = {"token_ids": tokens, "finish_reason": "length"}
    passes = ({"together": together}, {"reference": reference, "together": reference})
    return judge_parity(*(msgspec.convert(each, ParityPass) for each in passes))


SAME, TIE, REAL = (5, [1, 2, 3]), (0.3, [1, 12, 9]), (0.31, [1, 12, 9])


@pytest.mark.parametrize(
    ("prompts", "expected"),
    [
        ([SAME, TIE, TIE], "pass"),
        ([REAL], "warn"),
        ([REAL] * 2 + [TIE] * 6, "warn"),
        ([REAL] * 2 + [TIE] * 5 + [SAME] * 40, "fail"),
        ([(0.1, [1, 2])] * 2, "fail"),
        ([(0.1, [])] * 2, "fail"),
        ([(0.1, [1, 2, 3, 4])] * 2, "fail"),
        ([(0.1, [1, 77, 3])] * 2, "fail"),
    ],
    ids=["ties", "1 of 1", "2 of 8", "2 of 7", "shortened", "empty", "longer", "not the runner-up"],
)
def test_the_rule(prompts, expected):
    assert verdict(*prompts)[0] == expected


def test_logprobs_that_did_not_come_fail_and_differ_from_not_asked():
    (empty, said_empty), (unasked, said_unasked) = verdict(SAME, candidates=[]), verdict(SAME, candidates=None)
    assert empty == unasked == "fail"
    assert "for 0 of 3 tokens" in said_empty.summary and "not asked" in said_unasked.summary


@pytest.mark.long
@pytest.mark.parametrize(
    ("behaviour", "parity", "status"),
    [
        ({"lossy": "runner-up", "gap": 0.1}, "pass", 0),
        ({"lossy": "other", "gap": 0.1}, "fail", 1),
        ({"logprobs": False}, "fail", 1),
    ],
)
def test_a_lossy_engine_fails_the_run(bench, behaviour, parity, status):
    bench.standin(scores=False, **behaviour)
    assert cli("run", bench.cell()).returncode == status
    job = specdec_bench.load(bench.out).jobs.loc[1]
    assert (job["status"], job["parity"]) == ("done", parity)
    assert json.loads(job["parity_detail"]).get("baseline_self_agreement") == (1 if "lossy" in behaviour else None)


@pytest.mark.parametrize(
    "changes", [{"parity": False}, {"speculation": {"assume_acceptance": [0.5] * 3}}, {"baseline": False}]
)
def test_no_pass_is_made_where_none_is_wanted_or_of_use(bench, changes):
    assert not any(job.parity_prompts for job in specdec_bench.plan(bench.cell(**changes)).jobs)
    assert [job.parity_prompts for job in specdec_bench.plan(bench.cell()).jobs] == [8, 8]


@pytest.mark.long
def test_an_engine_that_hangs_in_the_pass_leaves_parity_unchecked_and_is_started_again(bench):
    bench.standin(hang_after=2)
    jobs = bench.run(workload={"timeout_s": 2, "warmup": 0, "concurrency": [1, 2]}).jobs
    assert set(jobs["status"]) == {"done"} and jobs["parity"].isna().all() and len(bench.starts()) == 4


@pytest.mark.long
@pytest.mark.parametrize("temperature", [0, 0.7])
def test_planted_faults_are_found_and_healthy_replies_pass(temperature):
    trial, seeds = Trial(temperature, replies=32), range(500, 520)
    for name, fault in FAULTS.items():
        if temperature or not fault.bias:
            assert sum(trial.scored(seed, fault).parity == "fail" for seed in seeds) >= 19, name
    noisy = Trial(temperature, rounding=0.15)
    assert not any(each.scored(seed, HEALTHY).parity == "fail" for each in (trial, noisy) for seed in seeds)


def test_compared_replies_may_part_as_often_as_the_baselines_own():
    trial = Trial(replies=64)
    healthy, faulty = (trial.compared(500, fault) for fault in (HEALTHY, FAULTS["after token 70"]))
    assert healthy.parity == "pass" and healthy.detail.wrong_share > 0.001
    assert faulty.parity == "fail" and 64 <= faulty.detail.begins_at <= 76


def test_unverified_drafts_are_found_though_right_and_wrong_ones_cancel_in_the_share_of_first_choices():
    parity, detail = Trial(0.7).scored(500, Fault(bias=0.5, runners_up=0.07))
    assert parity == "fail" and abs(detail.first_choice_shift) < 0.05 and "had a chance under 1%" in detail.summary


@pytest.mark.parametrize("sampled", [False, True])
def test_one_absurd_token_warns(sampled):
    healthy = ScoredReply(prompt_id="1", tokens=500, sampled=sampled, worst_gap=6.0 * sampled)
    absurd = msgspec.structs.replace(healthy, wrong=1, first_wrong=40, worst_gap=30.0)
    parity, detail = judge_parity(ParityPass(scored=[absurd]), ParityPass(scored=[healthy]))
    assert (parity, detail.begins_at) == ("warn", 41)


@pytest.mark.parametrize(("absurd", "base_wrong", "expected"), [(3, 0, "fail"), (2, 0, "warn"), (3, 1, "warn")])
def test_a_few_absurd_greedy_tokens_fail_where_rounding_makes_none_wrong(absurd, base_wrong, expected):
    base = ScoredReply(prompt_id="1", tokens=600, wrong=base_wrong)
    own = msgspec.structs.replace(base, wrong=absurd, absurd=absurd, first_wrong=40, worst_gap=12.0)
    assert judge_parity(ParityPass(scored=[own]), ParityPass(scored=[base])).parity == expected


def test_enough_prompts_sent_again_find_a_rare_fault():
    trial = Trial(replies=8, sent_again=32)
    assert [trial.compared(500, fault).parity for fault in (HEALTHY, FAULTS["one token in 200"])] == ["pass", "fail"]


def test_a_share_is_never_worded_as_rarer_than_it_is():
    said = [one_in(share) for share in (0.0052, 0.49, 0.7)]
    assert said == ["1 wrong token in 190", "1 wrong token in 2", "only a fault that affects nearly every token"]
