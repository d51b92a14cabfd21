"""What the manual has shown users keeps working. Never take a line out of interface.txt."""

import pytest

from shunter import plugin
from tests.frozen.interface import LISTS, is_shown, recorded

PLUG_IN_MEMBERS = {
    plugin.Policy: "plan job_queued job_dequeued run_opened run_closed "
    "fastest_first stay_s interleaves",
    plugin.Draft: "find start stop mark undo wake_at decline decline_rest",
    plugin.JobState: "job order configs run served_by",
    plugin.Job: "id submit_s user team priority time_limit_s preemptible model",
    plugin.Config: "kind parts size cpu_milli memory_mib",
    plugin.Run: "state config start_s",
}


@pytest.mark.parametrize("owner", PLUG_IN_MEMBERS)
def test_a_plug_in_finds_the_members_that_its_page_lists(owner):
    assert [name for name in PLUG_IN_MEMBERS[owner].split() if not hasattr(owner, name)] == []


@pytest.mark.parametrize("part", LISTS)
def test_all_that_was_shown_is_still_there(part):
    promised = {line for line in recorded() if line.startswith(f"{part} ")}
    present = LISTS[part]()
    assert sorted(promised - present) == [], "users rely on these"
    new = sorted(filter(is_shown, present - promised))
    assert new == [], "record these: python -m tests.frozen.interface"
