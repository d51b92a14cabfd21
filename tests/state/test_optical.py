from collections import Counter
from random import Random

import pytest

from shunter.model.fabric import Circuit, Fabric
from shunter.state.network.optical import OpticalSwitches

SHAPES = [(8, 4, 1), (3, 8, 1), (6, 4, 2), (5, 3, 1), (4, 4, 1), (7, 1, 3), (16, 8, 1)]


def fabric(leaves, spines, parallel=1):
    names = tuple(f"leaf{leaf}" for leaf in range(leaves))
    return Fabric(tuple(range(leaves)), names, spines, 100, 100, parallel)


def ends(circuit):
    far = ("port", circuit.spine_port) if circuit.peer_leaf is None else ("leaf", circuit.peer_leaf)
    return {(circuit.switch, "leaf", circuit.leaf), (circuit.switch, *far)}


class Hardware:
    """Switches that do only what `Route.rewired` says, and check every route."""

    def __init__(self, leaves, spines, parallel):
        self.leaves, self.spines, self.uplinks = leaves, spines, spines * parallel
        self.live = []
        self.wired = {
            Circuit(switch, leaf, None, (leaf + switch) % spines, leaf)
            for switch in range(self.uplinks)
            for leaf in range(leaves)
        }

    def start(self, route):
        busy = {end for each in self.live for circuit in each.circuits for end in ends(circuit)}
        used = [end for circuit in route.circuits for end in ends(circuit)]
        assert len(set(used)) == len(used) and busy.isdisjoint(used)
        assert set(route.rewired) == set(route.circuits) - self.wired
        switched = {end for circuit in route.rewired for end in ends(circuit)}
        self.wired = {each for each in self.wired if switched.isdisjoint(ends(each))}
        self.wired.update(route.rewired)
        self.live.append(route)
        live = [circuit for each in self.live for circuit in each.circuits]
        assert self.wired.issuperset(live)
        ports = Counter((each.spine, each.switch) for each in live if each.spine is not None)
        assert max(ports.values(), default=0) <= -(-self.leaves // self.spines)
        self.check_lanes(route)

    def check_lanes(self, route):
        at = {end: circuit for circuit in route.circuits for end in ends(circuit)}
        assert sum(end[1] == "leaf" for end in at) == len(set(route.links)) == len(route.links)
        for lane in zip(*route.uplinks, strict=True):
            pairs = zip(route.leaves, lane, strict=True)
            circuits = {at[switch, "leaf", leaf] for leaf, switch in pairs}
            (spine,) = {circuit.spine for circuit in circuits}
            assert len(circuits) == (1 if spine is None else len(route.leaves))
            for switch, _, _, _, port in circuits:
                assert switch < self.uplinks
                assert spine is None or port in range((spine - switch) % self.spines, self.leaves)
                assert spine is None or (port + switch) % self.spines == spine


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_no_port_has_two_owners_and_no_live_circuit_is_rewired(shape, seed):
    random, switches, hardware = Random(seed), OpticalSwitches(fabric(*shape)), Hardware(*shape)
    for _ in range(80):
        leaves = random.sample(range(shape[0]), random.randint(2, min(6, shape[0])))
        width = random.randint(1, random.randint(1, hardware.uplinks))
        freed = [route for route in hardware.live if random.random() < 0.2]
        route = switches.plan(leaves, width, freed)
        for each in freed:
            switches.give_back(each)
            hardware.live.remove(each)
        assert switches.plan(leaves, width) == route
        if route:
            assert (route.leaves, route.width, route.exclusive) == (tuple(leaves), width, True)
            switches.take(route)
            hardware.start(route)
        taken = Counter(leaf for each in hardware.live for leaf, _ in each.links)
        assert all(
            switches.free_masks()[n].bit_count() == hardware.uplinks - taken[n]
            for n in range(shape[0])
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_anything_fits_when_nothing_is_live(shape):
    random, switches, hardware = Random(0), OpticalSwitches(fabric(*shape)), Hardware(*shape)
    for _ in range(60):
        leaves = random.sample(range(shape[0]), random.choice((shape[0], random.randint(1, 3))))
        route = switches.plan(leaves, random.choice((hardware.uplinks, 1, 2)))
        switches.take(route)
        hardware.start(route)
        switches.give_back(hardware.live.pop())
    assert switches.plan([0, 1, 2], hardware.uplinks + 1) is None


@pytest.mark.parametrize("shape", SHAPES)
def test_it_starts_as_the_plain_leaf_spine(shape):
    leaves, spines, parallel = shape
    route = OpticalSwitches(fabric(*shape)).plan(range(leaves), spines * parallel)
    assert route.rewired == ()
    links = Counter((circuit.leaf, circuit.spine) for circuit in route.circuits)
    assert (len(links), set(links.values())) == (leaves * spines, {parallel})


def test_two_leaves_are_joined_directly_and_a_small_job_takes_one_spine():
    switches = OpticalSwitches(fabric(16, 8))
    assert {each[1:] for each in switches.plan([5, 2], 8).circuits} == {(2, 5, None, None)}
    assert len({each.spine for each in switches.plan([0, 1, 2, 3], 4).circuits}) == 1


def test_two_leaves_without_a_common_switch_meet_at_a_spine():
    switches = OpticalSwitches(fabric(4, 2))
    first, second = switches.plan([1, 3], 1), switches.plan([0, 2], 1)
    switches.take(first)
    switches.take(switches.plan([1, 3], 1))
    switches.give_back(first)
    switches.take(second)
    route = switches.plan([0, 1], 1)
    assert route.uplinks == ((1,), (0,))
    assert route.circuits[0].spine == route.circuits[1].spine is not None


@pytest.mark.parametrize(("leaves", "width"), [([1, 6], 3), ([1, 4, 6], 2), ([0, 1, 2, 3, 9], 6)])
def test_idle_circuits_are_reused(leaves, width):
    switches = OpticalSwitches(fabric(16, 8))
    route = switches.plan(leaves, width)
    switches.take(route)
    switches.give_back(route)
    assert switches.plan(leaves, width).rewired == ()


def test_giving_back_can_be_undone_after_another_route_came_and_went():
    switches = OpticalSwitches(fabric(4, 4))
    first = switches.plan([0, 1], 4)
    switches.take(first)
    switches.give_back(first)
    second = switches.plan([0, 1, 2], 4)
    switches.take(second)
    switches.give_back(second)
    switches.take(first)
    assert switches.plan([0, 1], 4, [first]) == first._replace(rewired=())


def test_a_refused_route_leaves_no_trace():
    switches = OpticalSwitches(fabric(4, 4))
    stale = switches.plan([0, 1, 2], 4)
    switches.take(switches.plan([2, 3], 4))
    with pytest.raises(ValueError, match="in use"):
        switches.take(stale)
    with pytest.raises(ValueError, match="not live"):
        switches.give_back(stale)
    assert [mask.bit_count() for mask in switches.free_masks()] == [4, 4, 0, 0]
