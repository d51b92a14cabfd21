"""Made-up accounting records."""

from shunter.formats.slurm.sacct.fields import EXPORT_FIELDS
from shunter.formats.slurm.sacct.history import read_history

T0 = 1_700_000_000
ORDINARY = {
    "JobID": "1",
    "User": "ann",
    "Account": "vision",
    "Submit": T0,
    "Eligible": T0,
    "Start": T0 + 30,
    "End": T0 + 130,
    "ElapsedRaw": 100,
    "TimelimitRaw": 5,
    "State": "COMPLETED",
    "NNodes": 1,
    "NodeList": "n1",
    "ReqTRES": "cpu=2,gres/gpu=1,mem=1G,node=1",
    "AllocTRES": "cpu=2,gres/gpu=1,mem=1G,node=1",
    "JobName": "train",
}
WAITING = {"Start": "Unknown", "End": "Unknown", "ElapsedRaw": 0, "State": "PENDING"}
WAITING |= {"NodeList": "None assigned", "AllocTRES": ""}


def export(*jobs, columns=EXPORT_FIELDS, header=True, end=""):
    """Each job is the ordinary one but for the fields given. Ids count from 1."""
    lines = [columns] if header else []
    for number, job in enumerate(jobs, 1):
        fields = ORDINARY | {"JobID": number, "JobIDRaw": number} | job
        lines.append([str(fields.get(column, "")) for column in columns])
    return "".join("|".join(line) + end + "\n" for line in lines)


def read(text, piece=2**20):
    data = text.encode() if isinstance(text, str) else text
    return read_history((data[at : at + piece] for at in range(0, len(data), piece)), "log")


def one_row(without=(), **fields):
    columns = [column for column in ORDINARY | fields if column not in without]
    trace = read(export(fields, columns=columns))
    [row] = trace.rows
    return row


def note_with(words, notes):
    [note] = [note for note in notes if words in note]
    return note
