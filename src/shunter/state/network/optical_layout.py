"""The optical switches' ports as bit masks, and the choice of a switch for each of a job's links.

The choice is edge colouring, with leaves and spines as vertices, links as edges, and switches as
colours. A leaf has each free colour once, and a spine as often as it has free ports on that switch.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shunter.model.fabric import Circuit, Route
from shunter.model.masks import members

_LONGEST_CHAIN = 48


@dataclass(slots=True)
class FreePorts:
    """The ports that no live circuit uses."""

    of_leaf: list[int]
    """By leaf, a mask of switches."""
    of_switch: list[int]
    """By switch, a mask of its spine-side ports."""
    of_spine: list[int]
    """By spine, how many."""

    def copy(self) -> "FreePorts":
        return FreePorts(self.of_leaf.copy(), self.of_switch.copy(), self.of_spine.copy())

    def flip(self, circuits: Iterable[Circuit], to_free: bool) -> None:
        """Frees or occupies the circuits' ports. Raises if one is so already."""
        of_leaf, of_switch, of_spine = self.of_leaf, self.of_switch, self.of_spine
        step = 1 if to_free else -1
        for switch, leaf, peer, spine, port in circuits:
            near_is_free = of_leaf[leaf] >> switch & 1
            of_leaf[leaf] ^= 1 << switch
            if peer is not None:
                far_is_free = of_leaf[peer] >> switch & 1
                of_leaf[peer] ^= 1 << switch
            else:
                assert spine is not None and port is not None
                far_is_free = of_switch[switch] >> port & 1
                of_switch[switch] ^= 1 << port
                of_spine[spine] += step
            if near_is_free == to_free or far_is_free == to_free:
                state = "not live" if to_free else "in use"
                raise ValueError(f"leaf {leaf}'s circuit on optical switch {switch} is {state}")


class Wiring:
    """Every circuit, live or idle.

    Port p of switch k belongs to spine (p + k) mod spines. That is even on every switch, and over
    all switches too, however few the leaves. At first leaf p is wired to port p everywhere, which
    gives each leaf the same number of links to each spine: the plain leaf-spine.
    """

    def __init__(self, leaves: int, switches: int, spines: int) -> None:
        self.spines = spines
        self.ports = [[0] * switches for _ in range(spines)]
        """By spine and switch, a mask of the spine's ports."""
        self.at_leaf: list[list[Circuit | None]] = [[None] * switches for _ in range(leaves)]
        """By leaf and switch."""
        self.towards = [[0] * spines for _ in range(leaves)]
        """By leaf and spine, a mask of the switches that join them."""
        self.dark = [(1 << leaves) - 1] * switches
        """By switch, a mask of the spine-side ports that are wired to nothing."""
        self._at_port: list[list[Circuit | None]] = [[None] * leaves for _ in range(switches)]
        for switch in range(switches):
            for port in range(leaves):
                spine = (port + switch) % spines
                self.ports[spine][switch] |= 1 << port
                self.connect(Circuit(switch, port, None, spine, port))

    def first_switch(self, leaf: int, virtual: int) -> int:
        """The switch that at first joins the leaf to spine `virtual` mod spines."""
        return virtual - virtual % self.spines + (virtual - leaf) % self.spines

    def connect(self, circuit: Circuit) -> None:
        """Breaks whatever its two ports were wired to."""
        switch, leaf, peer, _, port = circuit
        far = self._at_port[switch][port or 0] if peer is None else self.at_leaf[peer][switch]
        for broken in {self.at_leaf[leaf][switch], far}:
            if broken:
                self._toggle(broken, None)
        self._toggle(circuit, circuit)

    def _toggle(self, circuit: Circuit, wired: Circuit | None) -> None:
        switch, leaf, peer, spine, port = circuit
        self.at_leaf[leaf][switch] = wired
        if peer is not None:
            self.at_leaf[peer][switch] = wired
        else:
            assert spine is not None and port is not None
            self._at_port[switch][port] = wired
            self.towards[leaf][spine] ^= 1 << switch
            self.dark[switch] ^= 1 << port


class OpticalLayout:
    """A route in the making. It changes neither the wiring nor the free ports."""

    def __init__(self, leaves: Sequence[int], wiring: Wiring, free: FreePorts) -> None:
        self.virtuals: list[int] = []
        """The physical spine of each virtual one."""
        self.exchanges_left = 0
        """How many more times a link may be moved aside to make room for another."""
        self._leaves, self._wiring, self._free = leaves, wiring, free
        self._unused = {leaf: free.of_leaf[leaf] for leaf in leaves}
        """By leaf, a mask of switches."""
        self._links: dict[int, dict[int, int]] = {}
        """By spine and leaf, a mask of the switches chosen."""
        self._room: dict[int, list[int]] = {}
        """By spine and switch, the ports left."""
        self._open: dict[int, int] = {}
        """By spine, a mask of the switches with room."""

    def fill(self, spine: int, most: int, width: int) -> None:
        """Adds virtual spines on this one, until it is full or has `most`, or all have `width`."""
        fit = min(self._free.of_spine[spine] // len(self._leaves), most)
        for _ in range(min(fit - self.virtuals.count(spine), width - len(self.virtuals))):
            if not self._add_virtual(spine):
                return

    def restore(self, virtual: int) -> None:
        """Adds one virtual spine of the plain leaf-spine, if its ports are free."""
        spine = virtual % self._wiring.spines
        self._meet(spine)
        switches = []
        for leaf in self._leaves:
            switch = self._wiring.first_switch(leaf, virtual)
            if not (self._unused[leaf] & self._open[spine]) >> switch & 1:
                break
            self._put(leaf, spine, switch)
            switches.append(switch)
        else:
            self.virtuals.append(spine)
            return
        for leaf, switch in zip(self._leaves, switches, strict=False):
            self._lift(leaf, spine, switch)

    def route(self) -> Route:
        """Gives each link a spine-side port: its present one if it is wired already."""
        wiring = self._wiring
        ports = self._free.of_switch.copy()
        uplinks: dict[int, list[int]] = {leaf: [] for leaf in self._leaves}
        kept, missing = [], []
        for spine, links in self._links.items():
            for leaf, chosen in links.items():
                wired, its_uplinks = wiring.at_leaf[leaf], uplinks[leaf]
                while chosen:
                    switch = chosen.bit_length() - 1
                    chosen ^= 1 << switch
                    its_uplinks.append(switch)
                    circuit = wired[switch]
                    if circuit and circuit.spine == spine and circuit.spine_port is not None:
                        ports[switch] ^= 1 << circuit.spine_port
                        kept.append(circuit)
                    else:
                        missing.append((switch, leaf, spine))
        rewired = []
        for switch, leaf, spine in missing:
            options = ports[switch] & wiring.ports[spine][switch]
            # A dark port breaks no idle circuit that a later job could reuse.
            port = (options & wiring.dark[switch] or options).bit_length() - 1
            ports[switch] ^= 1 << port
            rewired.append(Circuit(switch, leaf, None, spine, port))
        by_leaf = tuple(map(tuple, uplinks.values()))
        circuits = (*kept, *rewired)
        return Route(tuple(uplinks), by_leaf, True, circuits, tuple(rewired), len(self.virtuals))

    def _meet(self, spine: int) -> None:
        if spine not in self._room:
            owned = zip(self._free.of_switch, self._wiring.ports[spine], strict=True)
            room = self._room[spine] = [(free & its).bit_count() for free, its in owned]
            self._open[spine] = sum([1 << switch for switch, left in enumerate(room) if left])
            self._links[spine] = dict.fromkeys(self._leaves, 0)

    def _add_virtual(self, spine: int) -> bool:
        self._meet(spine)
        for done, leaf in enumerate(self._leaves):
            if not (self._link(leaf, spine) or self._exchange(leaf, spine, set(), _LONGEST_CHAIN)):
                for linked in self._leaves[:done]:
                    moved = self._links[spine][linked]
                    moved = moved & ~self._wiring.towards[linked][spine] or moved
                    self._lift(linked, spine, moved.bit_length() - 1)
                return False
        self.virtuals.append(spine)
        return True

    def _link(self, leaf: int, spine: int) -> bool:
        options = self._unused[leaf] & self._open[spine]
        if options:
            options = options & self._wiring.towards[leaf][spine] or options
            self._put(leaf, spine, options.bit_length() - 1)
        return options != 0

    def _exchange(self, leaf: int, spine: int, seen: set[tuple[int, int, int]], depth: int) -> bool:
        """Takes the switch of another of the job's links, which moves in turn: a Kempe chain."""
        if self.exchanges_left <= 0 or not depth:
            return False
        self.exchanges_left -= 1
        unused, has_room = self._unused[leaf], self._open[spine]
        in_the_way = [
            (other, spine, switch)
            for other, chosen in self._links[spine].items()
            if chosen & unused
            for switch in members(chosen & unused)
        ] + [
            (leaf, other, switch)
            for other, links in self._links.items()
            if other != spine and links[leaf] & has_room
            for switch in members(links[leaf] & has_room)
        ]
        # Those that can move at once come first, so that chains stay short.
        in_the_way.sort(key=lambda link: not self._unused[link[0]] & self._open[link[1]])
        for link in in_the_way:
            if link in seen or self.exchanges_left <= 0:
                continue
            its_leaf, its_spine, switch = link
            seen.update((link, (leaf, spine, switch)))
            self._lift(*link)
            self._put(leaf, spine, switch)
            if self._link(its_leaf, its_spine) or self._exchange(
                its_leaf, its_spine, seen, depth - 1
            ):
                return True
            self._lift(leaf, spine, switch)
            self._put(*link)
        return False

    def _put(self, leaf: int, spine: int, switch: int) -> None:
        bit, room = 1 << switch, self._room[spine]
        self._unused[leaf] ^= bit
        self._links[spine][leaf] |= bit
        room[switch] -= 1
        if not room[switch]:
            self._open[spine] ^= bit

    def _lift(self, leaf: int, spine: int, switch: int) -> None:
        bit = 1 << switch
        self._unused[leaf] |= bit
        self._links[spine][leaf] ^= bit
        self._room[spine][switch] += 1
        self._open[spine] |= bit
