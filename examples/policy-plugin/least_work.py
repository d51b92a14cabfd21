"""A policy for Shunter: the job with the least expected work goes first."""

from shunter.plugin import Behind, Draft, JobState, Policy, start_if_free

PATIENCE_S = 6 * 3600


class LeastWork(Policy):
    """Small jobs pass large ones, but nothing passes a job that has waited six hours."""

    def plan(self, draft: Draft) -> None:
        # Sorting the whole queue at every pass is fine for some hundreds of jobs.
        for state in sorted(self.ledger.waiting.values(), key=self.turn):
            options = self.fastest_first(state)
            if start_if_free(draft, state, options):
                continue
            draft.decline(state, options[0], draft.capacity.shortage(options[0]))
            if self.is_overdue(state):
                draft.decline_rest(Behind(state.job.id))
                return

    def turn(self, state: JobState) -> tuple[float, int]:
        """Overdue jobs come first, in submit order."""
        return 0.0 if self.is_overdue(state) else self.device_seconds(state), state.order

    def is_overdue(self, state: JobState) -> bool:
        return self.ledger.now_s - state.job.submit_s >= PATIENCE_S

    def device_seconds(self, state: JobState) -> float:
        """An estimate: a policy never sees how long a job will really take."""
        config = self.fastest_first(state)[0]
        return config.size * self.stay_s(state, config)
