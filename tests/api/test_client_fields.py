from shunter.remote.client import _submission


def test_only_a_local_job_inherits_the_callers_environment(monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    assert _submission(["true"], {})["env"]["SECRET"] == "1"
    assert _submission(["true"], {"image": "busybox"})["env"] == {}
