"""Who serves an address, what can't be sharded, and who may write a checkpoint."""

from collections import Counter

import pytest

import streamgpu as sg
from streamgpu.engine.config.loading import load_config
from streamgpu.engine.config.sharding import Movable, Shardable, share_of
from streamgpu.engine.config.shards import Shard, owner
from streamgpu.engine.saving.checkpoint import CheckpointError, CheckpointFile
from streamgpu.model.errors import ConfigError

CAMERAS = [f"tcp://cam{i}:5555" for i in range(4000)]
CONNECTED = "inputs: [{socket: sub, connect: 'tcp://cam:1'}]\n"


def test_the_hash_is_the_same_for_good():
    """By `printf '0 I tcp://camC:5555' | sha256sum`, for the greatest of each C."""
    assert [owner(address, 4) for address in CAMERAS[:12]] == [2, 3, 0, 1, 3, 1, 0, 0, 3, 3, 0, 2]


def test_shares_are_even_and_one_more_shard_moves_only_its_own():
    four, five = ([owner(address, count) for address in CAMERAS] for count in (4, 5))
    assert all(900 < share < 1100 for share in Counter(four).values())
    assert {after for before, after in zip(four, five, strict=True) if before != after} == {4}


def test_machines_with_different_numbers_of_gpus_serve_each_address_once():
    machines = [(Shard.parse("0/2"), 2), (Shard.parse("1/2"), 3)]
    shards = [machine.part(i, gpus) for machine, gpus in machines for i in range(gpus)]
    served = [[address for address in CAMERAS if shard.serves(address)] for shard in shards]
    assert sorted(address for share in served for address in share) == sorted(CAMERAS)
    assert [len(share) for share in served] == pytest.approx([1000] * 2 + [667] * 3, rel=0.12)


@pytest.mark.parametrize("text", ["2/2", "1", "-1/2", "0/0", "a/b", "", "0/5000"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(ConfigError, match="I from 0 to N - 1"):
        Shard.parse(text)


def test_each_shard_has_files_of_its_own(tmp_path):
    files = {"state": {"path": tmp_path / "state"}, "dead_letters": {"path": tmp_path / "bad.mcap"}}
    own = share_of(sg.Pipeline(**files), Shard.parse("1/4").part(0, 2))
    assert own.state.path.name == "state.shard-1-of-4-0-of-2"
    assert own.dead_letters.path.name == "bad.shard-1-of-4-0-of-2.mcap"


@pytest.mark.parametrize(
    ("model", "text", "said"),
    [
        (Shardable, "\ninputs: [{socket: pull, bind: 'tcp://*:1'}]", ":2: .*this binds"),
        (sg.Pipeline, "device: cuda:all\ninputs: [{socket: pull, bind: 'ipc://a'}]", ":2: .*binds"),
        (Shardable, "inputs: [{python: 'itertools:count'}]", ":1: .*repeat its rows"),
        (Shardable, CONNECTED + "steps:\n- gray\n- key: site", ":4: .*key joins streams"),
        (
            Shardable,
            CONNECTED + "outputs: [{socket: pub, bind: 'ipc://a', steps: [key: {to: all}]}]",
            ":2: .*key joins streams",
        ),
        (Movable, CONNECTED + "outputs: [{socket: pub, bind: 'tcp://*:1'}]", "no lasting address"),
        (Movable, CONNECTED + "outputs: [{socket: pair, connect: 'tcp://a:1'}]", "one peer"),
        (Movable, "inputs: [{socket: sub, connect: 'shm://a'}]", "no other machine"),
    ],
)
def test_what_cant_be_sharded_is_refused_with_its_line_and_reason(model, text, said, tmp_path):
    with pytest.raises(ConfigError, match=said):
        load_config(model, tmp_path / "a.yaml", text.encode())


@pytest.mark.parametrize(
    ("there", "own", "fits"),
    [
        ("", ".shard-0-of-2", False),
        (".shard-1-of-2", "", False),
        (".shard-1-of-2", ".shard-2-of-3", False),
        (".shard-1-of-2", ".shard-1-of-2-0-of-2", False),
        (".shard-1-of-2-0-of-2", ".shard-1-of-2-0-of-3", False),
        (".shard-1-of-2", ".shard-0-of-2", True),
        (".shard-1-of-2-0-of-2", ".shard-0-of-2-0-of-3", True),
        (".shard-1-of-2.lock", "", True),
        ("ly.shard-1-of-2", "", True),
    ],
)
def test_state_from_another_number_of_shards_stops_the_start(there, own, fits, tmp_path):
    (tmp_path / f"state{there}").touch()
    if fits:
        CheckpointFile(tmp_path / f"state{own}").close()
        return
    with pytest.raises(CheckpointError, match=rf"another number of shards \(state{there}\)"):
        CheckpointFile(tmp_path / f"state{own}")


@pytest.mark.parametrize("has_checked", [False, True])
def test_a_stale_shard_cant_replace_its_successors_checkpoint(has_checked, tmp_path):
    driver = CheckpointFile(path := tmp_path / "state")
    stale = CheckpointFile(path, driver.new_claim())
    stale.write({"by": "stale"}, [])

    def succeed():
        successor = CheckpointFile(path, driver.new_claim())
        successor.write({"by": "successor"}, [])
        successor.commit()

    if has_checked:
        stale.check_claim = succeed  # between its look at the claim and its rename
    else:
        succeed()
        stale.write({"by": "stale"}, [])
    with pytest.raises(CheckpointError):
        stale.commit()
    with driver.reading() as (manifest, _):
        assert manifest["by"] == "successor"
    driver.close()


def test_a_claim_shows_storage_that_isnt_shared(tmp_path):
    with pytest.raises(CheckpointError, match="storage that the driver and every node share"):
        CheckpointFile(tmp_path / "state", "claim")
