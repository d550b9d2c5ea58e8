import numpy as np
import pytest

from fluidjax import data
from fluidjax.data.instances import INSTANCE_ID, Instances
from fluidjax.errors import FeedError, FormatError
from tests.data.helpers import BOX, MEMORY, column, desc, plain, slot, write

NUMBERS = list(range(1, 41))


@pytest.fixture
def numbered(tmp_path):
    """Makes feeds in which instance n has the id `n<n>`, and n in each slot, n % 3 + 1 times."""
    runs = [(n, f" {n % 3 + 1}" + f" {n}" * (n % 3 + 1)) for n in NUMBERS]
    path = write(tmp_path, "".join(f"1 n{n} 1 {n}{run}{run}\n" for n, run in runs))
    feed_desc = desc(MEMORY, slot("n", shape=[-1, 1]), slot("a"), slot("b"), batch_size=7)
    return lambda **options: data.create_feed(feed_desc, path, parse_ins_id=True, **options)


def firsts(feed, name):
    return [values[0] for values in column(feed, name)]


def test_shuffles_keep_instances_whole_and_follow_the_seed(numbered):
    feed, twin, other = numbered(seed=1), numbered(seed=1), numbered(seed=2)
    orders = [NUMBERS]
    for _ in range(2):
        for each in (feed, twin, other):
            each.shuffle()
        order = firsts(feed, "n")
        assert sorted(order) == NUMBERS and order not in orders
        assert firsts(twin, "n") == order != firsts(other, "n")
        assert column(feed, "a") == [[n] * (n % 3 + 1) for n in order]
        batches = feed.batches(prefetch=3)
        assert [name for _ in batches for name in batches.ids] == [f"n{n}" for n in order]
        orders.append(order)


def test_a_position_needs_the_same_shuffles(numbered):
    feed, restarted = numbered(), numbered()
    feed.shuffle(seed=5)
    with feed.batches() as batches:
        next(batches)
    with pytest.raises(FeedError, match="shuffles"):
        restarted.batches(batches.position)
    restarted.shuffle(seed=5)
    assert firsts(restarted.batches(batches.position), "n") == firsts(feed, "n")[7:]


def test_each_slot_shuffle_undoes_the_last(numbered):
    feed = numbered()
    feed.shuffle_slots(["a"])
    assert firsts(feed, "n") == firsts(feed, "b") == NUMBERS != firsts(feed, "a")
    assert sorted(column(feed, "a")) == column(feed, "b")
    feed.shuffle()
    feed.shuffle_slots(["b"])
    assert firsts(feed, "n") == firsts(feed, "a") != firsts(feed, "b")
    feed.shuffle_slots(["a", "b"])
    assert firsts(feed, "n") != firsts(feed, "a") == firsts(feed, "b")
    feed.shuffle_slots([])
    assert firsts(feed, "n") == firsts(feed, "a") == firsts(feed, "b")
    with pytest.raises(FeedError, match="typo"):
        feed.shuffle_slots(["typo"])


def test_preload_and_release(tmp_path):
    path = write(tmp_path, "1 1")
    feed = data.create_feed(desc(MEMORY, slot("x")), path)
    feed.preload()
    feed.load()
    path.write_text("1 2")
    next(iter(feed))["x"].values[:] = 9
    assert column(feed, "x") == [[1]]
    feed.release()
    assert column(feed, "x") == [[2]]
    feed.release()
    path.write_text("1 x")
    feed.preload()
    with pytest.raises(FormatError, match="line 1"):
        feed.load()


def test_no_instances(tmp_path):
    path = write(tmp_path, "\n")
    feed = data.create_feed(desc(BOX, slot("x")), path, parse_ins_id=True, parse_logkey=True)
    feed.shuffle()
    assert feed.merge_by_id() == 0
    feed.group_page_views()
    assert list(feed) == []


def test_instances_can_be_partitioned_sent_and_joined(numbered):
    feed = numbered()
    parts = [feed.instances.take(np.arange(start, 40, 2)).to_bytes() for start in (1, 0)]
    parts.append(feed.instances.take(np.arange(0)).to_bytes())
    feed.instances = Instances.concatenate([Instances.from_bytes(part) for part in parts])
    order = NUMBERS[1::2] + NUMBERS[::2]
    assert column(feed, "a") == [[n] * (n % 3 + 1) for n in order]
    assert feed.instances.texts(INSTANCE_ID) == [f"n{n}" for n in order]
    with pytest.raises(FormatError):
        Instances.from_bytes(parts[0][:50])


def test_merging_groups_of_any_size(tmp_path):
    lines = ["1 é 1 first 1 0 1 2", "1 z 1 only 1 0 1 0", "1 é 1 b 2 5 6 1 3", "1 é 1 c 1 0 1 0"]
    feed_desc = desc(MEMORY, slot("ids"), slot("dense", "float", [-1, 1]))
    path = write(tmp_path, "\n".join(lines))
    feed = data.create_feed(feed_desc, path, parse_ins_id=True, parse_content=True)
    assert feed.merge_by_id(0) == 0
    batches = feed.batches()
    assert plain(next(batches)) == {"ids": [[5, 6], [0]], "dense": [[3], [0]]}
    assert (batches.ids, batches.contents) == (["é", "z"], ["first", "only"])


@pytest.mark.parametrize("prefix", ["1 abc", "1 " + "0" * 31 + "g", "2 " + "0" * 32])
def test_bad_logkeys(tmp_path, prefix):
    feed = data.create_feed(
        desc(BOX, slot("x")), write(tmp_path, f"{prefix} 1 1"), parse_logkey=True
    )
    with pytest.raises(FormatError, match="line 1, the logkey: expected"):
        feed.load()


@pytest.mark.parametrize("seed", range(5))
def test_rank_offset_follows_its_definition(tmp_path, seed):
    random = np.random.default_rng(seed)
    keys = [
        (random.choice([222, 223, 5]), random.integers(5), 2**64 - 1 - n % 11)
        for n in random.permutation(60).tolist()
    ]
    lines = [f"1 any-prefix!{c:03X}{r:02x}{s:016x} 1 {n}" for n, (c, r, s) in enumerate(keys)]
    feed_desc = desc(BOX, slot("n", shape=[-1]), pv_batch_size=4, rank_offset="ranks")
    feed = data.create_feed(feed_desc, write(tmp_path, "\n".join(lines)), parse_logkey=True)
    feed.group_page_views(seed=seed)
    feed.shuffle()
    seen, batches = [], feed.batches()
    for batch in batches:
        rows = [keys[n] for n in batch["n"]]
        ranked = [(at, r, s) for at, (c, r, s) in enumerate(rows) if c != 5 and 1 <= r <= 3]
        expected = np.full((len(rows), 7), -1)
        for row, rank, view in ranked:
            expected[row, 0] = rank
            for peer, peer_rank, peer_view in ranked:
                if peer_view == view:
                    expected[row, 2 * peer_rank - 1 : 2 * peer_rank + 1] = peer_rank, peer
        np.testing.assert_array_equal(batch["ranks"], expected)
        seen.append({view for *_, view in rows})
        assert len(list(feed.batches(batches.position))) == 3 - len(seen)
    assert [len(views) for views in seen] == [4, 4, 3] and feed.num_page_views == 11
    feed.phase = "update"
    assert [(list(batch), len(batch["n"])) for batch in feed] == [(["n"], 32), (["n"], 28)]
