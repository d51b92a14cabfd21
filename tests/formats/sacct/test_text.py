"""Finding the records and fields of parsable output."""

import csv
import gzip
import io
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.backends.slurm.importing.pseudonyms import Pseudonyms
from shunter.formats.slurm.sacct.fields import EXPORT_FIELDS, XDMOD_FIELDS
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from tests.formats.sacct.exports import ORDINARY, WAITING, export, note_with, read

JOBS = ({}, {"User": "bo"}, {"ElapsedRaw": 7})
PLAIN = export(*JOBS)
ROWS = read(PLAIN).rows
AS_XDMOD = [
    job | {"Elapsed": f"00:0{time}", "Timelimit": "00:05:00"}
    for job, time in zip(JOBS, ("1:40", "1:40", "0:07"), strict=True)
]
REVERSED = export(*JOBS, columns=EXPORT_FIELDS[::-1])


def saved_by_a_spreadsheet(text, quoting):
    file = io.StringIO()
    csv.writer(file, quoting=quoting).writerows(line.split("|") for line in text.splitlines())
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        REVERSED,
        export(*JOBS, end="|"),
        export(*JOBS, header=False),
        export(*JOBS, header=False, end="|"),
        export(*AS_XDMOD, columns=XDMOD_FIELDS, header=False),
        PLAIN.replace("JobID|JobIDRaw|User", "jobid|jobidraw|USER"),
        PLAIN.replace("|", ";"),
        PLAIN.replace("|", "| "),
        PLAIN.replace("|", "\t"),
        PLAIN.replace("|", " | "),
        PLAIN.replace("|", "|||"),
        PLAIN.replace("\n", " \n", 1).replace("JobID|", "JobID |"),
        PLAIN + "|" * 17 + "\n",
        saved_by_a_spreadsheet(PLAIN, csv.QUOTE_MINIMAL),
        saved_by_a_spreadsheet(PLAIN + PLAIN, csv.QUOTE_ALL),
        PLAIN.replace("|", "^|^"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        f"$ sacct -P -o JobID,User,Submit\n\n{PLAIN}\n",
        PLAIN + REVERSED,
        gzip.compress(PLAIN.encode()),
    ],
    ids=lambda _: "",
)
def test_every_form_is_detected_and_gives_the_same_jobs(save, content):
    trace = read_trace(save(content))
    assert (trace.format, trace.rows, trace.skipped) == ("sacct", ROWS, [])


def test_a_name_in_another_encoding_still_tells_its_script(save):
    trace = read_trace(save(PLAIN.encode().replace(b"train", b"caf\xe9")))
    assert trace.rows == [row._replace(name="caf\\xe9") for row in ROWS]


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[PLAIN], daemon=True).start()
    assert read_trace(pipe).rows == ROWS


def test_a_native_trace_with_sacct_names_stays_native(save):
    trace = read_trace(save("JobID|User|State|submit|duration|gpus\n9|ann|OK|0|5|2\n"))
    assert (trace.format, trace.rows[0].devices) == ("native", 2)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    names=st.lists(st.text("a1|\n é", max_size=8), min_size=3, max_size=3),
    place=st.integers(0, len(EXPORT_FIELDS) - 1),
    end=st.sampled_from(["", "|"]),
    piece=st.integers(3, 2000),
)
def test_pipes_and_line_ends_in_names_change_nothing_else(names, place, end, piece):
    columns = list(EXPORT_FIELDS[:-1])
    columns.insert(place, "JobName")
    jobs = [job | {"JobName": name} for job, name in zip(JOBS, names, strict=True)]
    trace = read(export(*jobs, *[{}] * 15, columns=columns, end=end), piece)
    # A line of a name that opens with a number could be a record that was cut short.
    is_ambiguous = any("\n1" in name for name in names)
    renamed = [row._replace(name="train") for row in trace.rows[:3]]
    assert renamed == ROWS or (is_ambiguous and trace.skipped)


def test_several_fields_of_free_text():
    columns = ["Comment", *ORDINARY, "Constraints", "Partition", "SubmitLine"]
    columns.insert(1, columns.pop(columns.index("JobName")))
    job = {"Comment": "a|b", "JobName": "c\nd", "Constraints": "a100", "SubmitLine": "e"}
    trace = read(export(job, job | {"Constraints": "a|b"}, {}, columns=columns))
    assert [(row.id, row.constraint) for row in trace.rows] == [("1", "a100"), ("3", "")]
    assert note_with("two ways", trace.notes).startswith("line 4 ")


def test_the_rest_of_a_name_is_named():
    trace = read(export({"JobName": "two\nlines"}, {}))
    assert (len(trace.rows), trace.skipped) == (2, [])
    assert note_with("rest of a name", trace.notes).endswith("line 3")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("9|9|ann|vision|||17000\n", "it has 7 fields, not 18"),
        (export({"Start": "Ystday 10:00"}, header=False), "Start: 'Ystday 10:00'"),
        (export({"AllocTRES": "cpu=many"}, header=False), "'many' is not a count"),
        (export({"AllocTRES": "gres/gpu=9999999"}, header=False), "above the limit"),
        (export({"JobID": "x"}, header=False), "'x' is not a job's id"),
    ],
    ids=lambda _: "",
)
def test_a_bad_line_is_named_and_the_next_is_kept(line, cause):
    header, first, *rest = PLAIN.splitlines(keepends=True)
    trace = read("".join([header, first, line, *rest]))
    assert (trace.rows, [row.id for row in trace.skipped]) == (ROWS, ["line 3"])
    assert cause in note_with("line 3 was skipped", trace.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (export({}, columns=list(ORDINARY), header=False), "no header.* 18 .* 26 "),
        ("JobID  JobName  Partition  State\n---- ---\n1 a b FAILED\n", "line 1: .*fixed-width"),
        (PLAIN.replace("|", ","), "line 2: .* commas separate"),
        ("JobID|State|Elapsed\n1|FAILED|1:00\n", "line 1: .*neither Submit nor Eligible"),
        ("JobID|Submit|Start|NCPUS\n", "neither Elapsed nor Start and End"),
        ('"JobID","Submit","Elapsed","NCPUS"\n"1","2', "line 2: a quoted value is not closed"),
        ('"JobID","Submit","Elapsed","NCPUS"\n"1","2\n3\n4\n', "line 2: a quoted value is not"),
        ("JobID|Submit|Elapsed\n", "jobs have no size"),
        (export({"Submit": "Ystday"}), "line 2: Submit: .*SLURM_TIME_FORMAT"),
        (export({"JobName": "x" * 100_001}), "line 2: the line is above the limit"),
        (export(), "the trace has no jobs"),
    ],
    ids=lambda _: "",
)
def test_refusals(save, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(save(text))


def test_an_anonymised_log_keeps_no_name_and_every_figure():
    secret = {"User": "secret", "Account": "secret", "Partition": "secret", "QOS": "secret"}
    secret |= {"NodeList": "secret[1-2]", "JobName": "secret|secret\nsecret"}
    secret |= {"AllocTRES": "cpu=2,gres/gpu:a100=1,license/secret=1", "State": "CANCELLED by 4242"}
    text = export(secret, secret | {"JobID": "1.secret"}, WAITING, secret | {"Start": "secret"})
    anonymised = b"".join(Pseudonyms().records([text.encode()], "log")).decode()
    assert "secret" not in anonymised
    assert "4242" not in anonymised
    before, after = read(text), read(anonymised)
    renamed = {"user": "user1", "team": "account1", "recorded_nodes": "node[1-2]"}
    renamed |= {"name": "job1", "partition": "partition1", "qos": "qos1"}
    assert after.rows == [before.rows[0]._replace(**renamed)]
    assert [row.cause for row in after.skipped] == [row.cause for row in before.skipped]
