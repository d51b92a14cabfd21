"""For the contract's rigs: the service's part in the `Site` protocol."""

from collections.abc import Callable

from tests.backends.processes import eventually
from tests.backends.rigs import Rig


class SiteRig(Rig):
    _early = ()

    def survey(self) -> None:
        self.backend.recover([])
        eventually(lambda: self.backend.wait(0.05) or self.backend.report())
        self.backend.adopt([])

    def hear(self):
        events, self._early = [*self._early, *self.backend.wait(0.05)], ()
        self.backend.report()
        return events

    def serve_until(self, condition: Callable[[], object]) -> None:
        """A site acts in a later `wait`, which the service is always in. Its events are kept."""

        def holds() -> object:
            self._early = self.hear()
            return condition()

        eventually(holds)
