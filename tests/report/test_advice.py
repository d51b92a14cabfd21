from shunter.model.reasons import Held, NoFreeDevices
from shunter.report.advice import WITHHELD, describe_span, describe_suggestion, remedy
from shunter.report.queue_tables import why_lines
from shunter.service.answers import JobPhase, JobView
from shunter.service.forecast.figures import Change, Span, Suggestion, Withheld


def waiting(reason, **more):
    facts = "7_2", "", "", "", JobPhase.WAITING, "", 0, False, None, 0
    return JobView(*facts, reason=reason, **more)


def test_a_remedy_offers_a_smaller_request_only_if_something_is_free():
    words, one_free = "3 more t4 coming free, or asking for at most 1", NoFreeDevices("t4", 4, 1)
    assert remedy(waiting(one_free)) == f"{words}: `shunter update 7 --gpus t4:1`"
    assert remedy(waiting(one_free, is_external=True)) == words
    assert remedy(waiting(NoFreeDevices("t4", 4, 0))) == "4 more t4 coming free"


def test_a_span_is_told_from_now():
    assert (
        describe_span(Span(160, 400, 700, 2500), 100)
        == "in 5m00s (1m00s to 10m00s; 40m00s by time limits)"
    )
    assert describe_span(Span(160, 400, None), 100) == "in 5m00s (1m00s to beyond the horizon)"
    assert describe_span(Span(99, 99, 99, 99), 100) == "now"


def test_a_suggestion_says_what_it_assumes():
    suggestion = Suggestion(Change.DEVICES, "t4", 2, 7200, 2.0, 0, 7200, 600)
    assert describe_suggestion(suggestion, waiting(None)) == (
        "on 2 t4 with a time limit of 2h00m it should finish 10m00s sooner,"
        " if it fits and takes 2.0 times as long (linear scaling):"
        " `shunter update 7 --gpus t4:2 --time 2h`"
    )


def test_every_withheld_forecast_has_words():
    assert set(WITHHELD) == set(Withheld)


def test_a_job_that_slurm_holds_is_not_sent_to_shunter_release():
    why = {"id": "3", "state": "held", "reason_words": "held: Dependency", "advice": []}
    why["remedy"] = remedy(waiting(Held("Dependency"), site_id="9"))
    assert why_lines(why).splitlines() == [
        "Job 3 is held: Dependency",
        "What would change it: removing that cause in Slurm",
    ]
