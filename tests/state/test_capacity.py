from itertools import permutations
from random import Random

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.model.cluster import Cluster, Node
from shunter.model.job import NO_DEVICE, Config
from shunter.model.reasons import Fragmented, NoFreeDevices, NoHostRoom
from shunter.state.capacity import Capacity


def fits_by_search(capacity, config):
    def offers(node, count):
        kinds = capacity.cluster.nodes[node].devices
        usable = sum(
            kind == config.kind and load + config.share <= 1000
            for kind, load in zip(kinds, capacity.load[node], strict=True)
        )
        room = capacity.cpu_milli[node] >= config.cpu_milli
        return capacity.healthy[node] and room and usable >= count

    choices = permutations(range(len(capacity.load)), len(config.parts))
    return any(all(map(offers, nodes, config.parts)) for nodes in choices)


@pytest.mark.parametrize("seed", range(20))
def test_the_index_finds_room_exactly_when_a_full_search_does(seed):
    chance = Random(seed)
    nodes = [Node(str(n), ("a", "b", *chance.choices("ab", k=n)), 4000) for n in range(4)]
    capacity, held = Capacity(Cluster(tuple(nodes))), []
    for _ in range(200):
        kind, cpus = chance.choice("ab"), chance.choice([0, 1500])
        config = chance.choice(
            [
                Config(kind, chance.choice([(1,), (2,), (2, 1), (1, 1, 1)]), cpu_milli=cpus),
                Config(kind, share=chance.choice([300, 500]), cpu_milli=cpus),
                Config(NO_DEVICE, (0,), cpu_milli=1000),
            ]
        )
        placement = capacity.find(config)
        assert bool(placement) == fits_by_search(capacity, config)
        if placement:
            capacity.take(config, placement)
            held.append((config, placement))
        if held and chance.random() < 0.45:
            capacity.give_back(*held.pop(chance.randrange(len(held))))
        if chance.random() < 0.1:
            capacity.set_health(chance.randrange(4), chance.random() < 0.7)


def test_best_fit_keeps_the_large_hole_for_the_large_job():
    capacity = Capacity(read_cluster("gpu=1x4,gpu=2x2"))
    pair = Config("gpu", (2, 2))
    capacity.take(pair, capacity.find(pair))
    assert capacity.find(Config("gpu", (4,))) == ((0, (0, 1, 2, 3)),)


def test_a_shortage_names_what_is_lacking():
    capacity = Capacity(Cluster((Node("a", ("gpu",) * 2, 1000), Node("b", ("gpu",) * 2, 1000))))
    assert capacity.shortage(Config("gpu", (3,))) == Fragmented("gpu", (3,), 4)
    assert capacity.shortage(Config("gpu", (4, 1))) == NoFreeDevices("gpu", 5, 4)
    assert capacity.shortage(Config("gpu", cpu_milli=2000)) == NoHostRoom(2000, 0)
