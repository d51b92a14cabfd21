"""Files as people save them, files that are not traces, and the limits."""

import gzip
import json
import subprocess
import sys
import unicodedata
from functools import partial

import pytest

from shunter.formats import limits
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.config.service_file import read_service_config
from shunter.formats.config.teams_file import read_teams
from shunter.formats.jobs.sbatch import read_script
from shunter.formats.references.profiles import read_profiles
from shunter.formats.text.text_file import read_text
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.model.trace import TraceRow

CLEAN = "id,submit,duration,gpus,user,time_limit\na,9,1200.5,0.5,José,1.5h\nb,0,60,2,Zoë,\n"
ROWS = [
    TraceRow("a", 9, 1, 1200.5, user="José", share=500, time_limit_s=5400),
    TraceRow("b", 0, 2, 60, user="Zoë"),
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "grouped by points": SEMICOLONS.replace("1200", "1.200"),
    "grouped by spaces": SEMICOLONS.replace("1200", "1\u202f200"),
    "grouped by commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("time_limit", "Time Limit").replace("gpus", "GPUs"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": "Jobs, March; by submit time\n\n" + SEMICOLONS,
    "comment": CLEAN + "# the end\n",
    "repeated header": CLEAN + CLEAN.splitlines()[0],
    "short row": CLEAN.replace("Zoë,", "Zoë"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "pasted with its fence": f"```csv\n{CLEAN}```\n",
    "tabs, decimal commas and grouped": SEMICOLONS.replace(";", "\t").replace("1200", "1.200"),
    "empty last column": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_rows(save, form):
    assert read_trace(save(SAVED[form])).rows == ROWS


@pytest.mark.parametrize("text", ["5€\né\n", "ÉÈ", "李", "Ã©"])
def test_short_utf8_is_not_taken_for_another_encoding(save, text):
    assert read_text(save(text)) == text


@pytest.mark.parametrize(
    ("rows", "seconds"),
    [
        ("0;3,600;1\n0;1,5;1", 3.6),
        ("0;3,600;1\n0;1.5;1", 3600),
        ("0;3.600;1\n0;1,5;1", 3600),
        ("0;3.600;1\n0;1.5;1", 3.6),
        ("0;3.600;1\n0;1.000.000;1", 3600),
    ],
)
@pytest.mark.parametrize("separator", ";\t")
def test_other_numbers_settle_what_a_mark_means(save, rows, separator, seconds):
    text = f"submit;duration;gpus\n{rows}".replace(";", separator)
    assert read_trace(save(text)).rows[0].duration_s == seconds


def test_a_typographic_minus_is_a_minus(save):
    assert read_trace(save("submit,duration,gpus,priority\n0,1,1,\u22122")).rows[0].priority == -2


@pytest.mark.parametrize("name", ["speeds.JSON", "speeds.txt"])
def test_a_speed_table_keeps_its_pairs_whatever_its_name_or_encoding(save, name):
    job = "('Café', 1)"
    table = json.dumps({"v100": {job: {"null": 8, job: [3, 3]}}}, ensure_ascii=False)
    speeds, _ = read_profiles([save(table.encode("cp1252"), name)])
    assert [(setup.model, speed) for (setup, _), speed in speeds.paired.items()] == [("Café", 3)]


def test_a_teams_file_and_sacct_spell_accents_alike(save):
    apart = partial(unicodedata.normalize, "NFD")
    teams = save(apart("teams: [{name: Zoë}]\nusers: {José: Zoë}"), "teams.yaml")
    assert read_teams(teams, read_cluster("gpu=1x1")).team_of_user == {"José": "Zoë"}
    [row] = read_trace(save(apart("JobID|User|Submit|Elapsed|NCPUS\n1| José |9|5|1\n"))).rows
    assert row.user == "José"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alpha:\xa00.5\nresize: no\n", "no-break space"),
        ("```yaml\nalpha: 0.5\n```\n", "remove the ``` lines"),
        ("routing: vcols\n", "line 1: routing: .* did you mean 'vclos'"),
    ],
)
def test_a_slip_in_yaml_is_named(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_service_config(save(text))


def test_a_choice_in_yaml_may_be_in_capitals(save):
    assert read_service_config(save("routing: ECMP")).routing == "ecmp"


def test_misspelt_slurm_keys_get_a_suggestion(save):
    [note, *_] = read_cluster(str(save("NodeName=a CPUs=2 RealMemroy=9", "slurm.conf"))).notes
    assert note.endswith("did you mean 'realmemory'?")
    with pytest.raises(InputError, match=r"line 2: .* did you mean 'partitionname'"):
        read_cluster(str(save("NodeName=a\nPartitonName=p Nodes=a", "slurm.conf")))
    script = save("#!/bin/sh\n#SBATCH --tiem=5\n#SBATCH --ntasks-per-core=1 -G1 -o out\n")
    misspelt, unsupported = read_script(script, {}, {}).warnings
    assert misspelt.endswith("did you mean 'time'?")
    assert "did you mean" not in unsupported


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        (b"\xef\xbb\xbf\r\n", "the file is empty"),
        (bytes(range(256)), "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged or cut short"),
        (b"\x1f\x8b but not gzip", "damaged or cut short"),
        ("Dear reader", "not a trace in a known format"),
        ("id,submit,duration,gpus\n", "has no jobs"),
        ("submit;duration;gpus\n0;3.600;1", "line 2: .* write 3600 or 3,600"),
        ("submit,duration,gpus\n45352.4166666667,1,1\n45353,1,1", "spreadsheet's day numbers"),
        ("\n" + "," * (limits.MAX_LINE_CHARACTERS + 1), "line 2: the line is above the limit"),
        (CLEAN + "\n" * limits.MAX_ROWS, "above the limit of 5,000,000 rows"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_unusable_content_names_the_cause(save, caplog, content, cause):
    with pytest.raises(InputError, match=rf"input\.csv.*{cause}"):
        read_trace(save(content))
    assert not caplog.records


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_trace(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="a folder"):
        read_trace(tmp_path)


def test_the_size_limit_counts_decompressed_bytes(save):
    with pytest.raises(InputError, match="above the limit of 1 MiB"):
        read_text(save(gzip.compress(b"0" * 2**21)), limit=2**20)


def test_a_replay_on_an_inline_cluster_imports_nothing_heavy(save):
    script = (
        "import sys, pathlib\n"
        "import shunter.formats.references.gavel\n"
        "from shunter.formats.clusters import reader as clusters\n"
        "from shunter.formats.traces import reader as traces\n"
        "traces.read_trace(pathlib.Path(sys.argv[1])), clusters.read_cluster('gpu=1x1')\n"
        "print(sorted({'numpy', 'pydantic', 'yaml'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, save(CLEAN)]).strip() == b"[]"
