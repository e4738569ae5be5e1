from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from specdec_bench.workloads.conversation import Conversation, random_conversations
from specdec_bench.workloads.sampling import draw


def pool(**sizes):
    return [Conversation(f"{name}{n}", name, ("x",)) for name, size in sizes.items() for n in range(size)]


def test_a_small_category_gives_what_it_has_and_the_others_share_the_rest():
    assert Counter(c.category for c in draw(pool(a=100, b=2, c=50), 12, seed=0)) == {"a": 5, "b": 2, "c": 5}


def test_the_seed_decides_the_draw():
    conversations = pool(a=100, b=100)
    assert draw(conversations, 10, seed=1) == draw(conversations, 10, seed=1) != draw(conversations, 10, seed=2)


def test_all_prompts_are_sent_with_categories_taking_turns():
    assert [c.prompt_id for c in draw(pool(a=3, b=2), None, seed=0)] == ["a0", "b0", "a1", "b1", "a2"]


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(1, 9), min_size=1), st.integers(1, 40), st.integers(0, 9))
def test_a_draw_is_even_without_repeats_and_part_of_any_larger_one(sizes, count, seed):
    drawn = draw(pool(**sizes), count, seed)
    taken = Counter(c.category for c in drawn)
    assert len(set(drawn)) == len(drawn) == min(count, sum(sizes.values()))
    assert all(taken[name] >= min(size, max(taken.values()) - 1) for name, size in sizes.items())
    assert set(drawn) <= set(draw(pool(**sizes), count + 1, seed))


def test_random_prompts_have_their_length_and_differ():
    first, second = random_conversations(2, tokens=50)
    assert len(first.random_ids(0)) == 50
    assert first.random_ids(0) == first.random_ids(0) not in (second.random_ids(0), first.random_ids(1))
