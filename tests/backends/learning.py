"""One story for every back end: `gains` is four times as quick on the fast kind, unlike `flat`."""


def learn_and_place(start, kind_of, fast, between=lambda: None):
    """`start` submits a script, and `kind_of` awaits its end. Each kind has room for one job."""
    for script in ("gains", "flat"):
        assert len({kind_of(job) for job in [start(script), start(script)]}) == 2, script
    between()
    for order in (["flat", "gains"], ["gains", "flat"], ["flat"], ["gains"]):
        jobs = {script: start(script) for script in order}
        is_on_fast = {script: kind_of(job) == fast for script, job in jobs.items()}
        assert is_on_fast == {script: script == "gains" for script in order}, order
