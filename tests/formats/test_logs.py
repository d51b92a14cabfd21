"""Logs in forms that the corpus lacks, and logs that are huge or hostile."""

import os
from random import Random

import pytest

from shunter.backends.local.supervision.output import as_note
from shunter.backends.tails import PIECE_BYTES, FileTail
from shunter.formats.jobs.recognition import Recognition
from shunter.formats.logs.beginning import Reached
from shunter.formats.logs.lines import MOST_LINES, LineSplitter
from shunter.formats.logs.pattern import ProgressPattern
from shunter.formats.logs.reader import Expected, LogReader

NOTHING = Reached()


def read(*pieces, outline=None, from_zero=False, reached=NOTHING, **found):
    reader, splitter, reading = (
        LogReader(Expected(Recognition("", **found), "", outline, from_zero, None, reached)),
        LineSplitter(),
        None,
    )
    for second, piece in enumerate(pieces):
        reader.read(splitter.split(f"{piece}\n".encode()), second)
        reading, _ = reader.reading(second), reader.is_from_zero()
    return reader, reading and round(reading.done, 3)


def bar(label, count, total, elapsed=1, unit="it"):
    return (
        f"\r{label}{100 * count // total:3}%|██  | {count}/{total} "
        + f"[00:{elapsed:02}<00:09, 2.0{unit}/s]"
    )


@pytest.mark.parametrize(
    ("head", "line", "done"),
    [
        # The forms of torchtitan 0.4 and Megatron-LM, which need GPUs, are from their source.
        (
            "[titan] - INFO - Trainer is initialized with 8 tokens, total steps 1000 (warmup 200)",
            "[rank0]:[titan] 03:04:05,678 - INFO - \x1b[31mstep: {0}  \x1b[32mloss:  7.1",
            0.04,
        ),
        ("", " [2026-01-02 03:04:05] iteration {0:8d}/    1000 | consumed samples:  640 |", 0.04),
        ("", "Step {0} of 2,000: loss 3", 0.02),
        ("", "INFO global_step={0}/400 ok", 0.1),
        ("Epoch 3/10", "{0}/80 [=====>......] - ETA: 3s", 0.25),
        ("", "Epoch 3/10 [{0}/80] ok", 0.25),
        ("", "validate step: {0}/80 ok", None),
        ("", "loaded {0}/80 files", None),
        ("", "step {0}/999999999999999 ok", None),
        ("Epoch 0/0", "Epoch 0/0 ━━━━ {0}/80 0:00:01 •", 0.5),
        ("", "Epoch 3, step {0}/80 ok", None),
        ("", "step {0} loss 3.", None),
        ("", "step {0}/30 ok", None),
    ],
)
def test_forms_of_progress(head, line, done):
    assert read(head, *(line.format(step) for step in (10, 20, 40)))[1] == done


@pytest.mark.parametrize(
    ("label", "unit"),
    [
        ("", "MB"),
        ("Map: ", " examples"),
        ("Loading checkpoint shards: ", "it"),
        ("Generating: ", "it"),
        ("Training: ", "it"),
        ("Epoch 2: ", "it"),
    ],
)
def test_bars_that_may_be_a_part_do_not_pass_for_the_whole(label, unit):
    assert read(*(bar(label, count, 10, count, unit) for count in (1, 2, 3)))[1] is None


def test_an_unlabelled_bar_counts_until_it_restarts_even_unseen():
    begun = [bar("", count, 100, count) for count in (10, 20)]
    assert [read(*begun, *more)[1] for more in ([], [bar("", 1, 100)], [bar("", 30, 100, 3)])] == [
        0.2,
        None,
        None,
    ]


def test_stages_of_a_script_are_not_its_steps():
    assert read(*(f"Step {at}/4: training" for at in (1, 2, 3)))[1] is None


def test_steps_within_an_epoch_do_not_pass_for_the_job():
    steps = [f"step {at}/100 ok" for at in (10, 20, 50, 100)]
    assert read(*steps, has_epochs=True)[1] is None
    reader, _ = read(*(line for at in range(1, 6) for line in (*steps, f"Epoch {at}/5 loss 0.1.")))
    assert read(*steps[:3], outline=reader.outline(25))[1] == pytest.approx(0.1, abs=0.01)


def test_an_earlier_run_overrules_too_few_epochs_in_the_source():
    lines = [f"Epoch {at}: ok" for at in range(1, 41)]
    outline = read(*lines, epochs=10)[0].outline(40)
    assert read(*lines[:9], epochs=10, outline=outline)[1] == pytest.approx(0.2, abs=0.01)


def test_a_command_in_a_shells_loop_is_not_read_in_its_first_run():
    assert read("step 1/50 ok", "step 9/50 ok", is_repeated=True)[1] is None


@pytest.mark.parametrize(
    ("head", "done"),
    [
        ("===== Fold 0 =====", None),
        ("[I 03:04] Trial 1 of 20", None),
        ("Train/val split: 80/20", 0.2),
        ("Starting run 2026/12/31 02:13", 0.2),
        ("Run 1/1", 0.2),
        ("Namespace(fold=0, seed=3)", 0.2),
        ("Seed set to 42", 0.2),
    ],
)
def test_a_training_that_is_announced_as_one_of_several_is_not_the_job(head, done):
    assert read(head, "step 10/100 ok", "step 20/100 ok")[1] == done


@pytest.mark.parametrize(("head", "done"), [("Fold 0 .", 0.2), ("Fold 1/5 .", None)])
def test_only_a_count_of_trainings_overrules_a_source_that_trains_once(head, done):
    assert read(head, "step 10/100 ok", "step 20/100 ok", is_repeated=False)[1] == done


@pytest.mark.parametrize(
    "form", ["-----Epoch {}-----", "Start epoch {}", "num_steps: {}, loss: 1", "3.2 min step {} ok"]
)
def test_a_count_that_looks_like_a_setting_is_read_once_it_rises(form):
    lines = (form.format(at) for at in range(1, 11))
    assert read(*lines, steps=40, epochs=40, has_epochs=None)[1] == pytest.approx(0.24, abs=0.02)


@pytest.mark.parametrize(
    "form",
    ["Train: {} [ {}/80 ( 9%)]  Loss: 6.9", "mmengine - INFO - Epoch(train)  [{}][{}/80]  lr: 1."],
)
def test_the_forms_of_timm_and_mmengine(form):
    lines = (form.format(epoch, batch) for epoch in (1, 2, 3) for batch in (20, 40))
    assert read(*lines, epochs=10)[1] == 0.25


def test_settings_of_steps_do_not_hide_a_bar():
    head = "Gradient Accumulation steps = 1", "warmup_steps: 2", "train_steps: 10"
    assert read(*head, bar("", 1, 10), bar("", 2, 10), steps=10)[1] == 0.2


SETTINGS = [
    as_note("on h100: sh -c 'cd runs\n echo {name} 40/40 ok'").decode(),
    "+ python train.py --{name} 40 --lr 0.1 .",
    "+ python train.py --max_{name}=40 .",
    "Namespace(lr=0.1, {name}=40)",
    "{name}: 40",
    "start-{name}: 0",
]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", ["step", "epoch"])
def test_a_setting_is_not_a_count(setting, name):
    lines = [setting.format(name=name), *(f"{name} {at} ok" for at in range(1, 41))]
    known = {f"{name}s": 40}
    outline = read(*lines, **known)[0].outline(41)
    assert outline == read("", *lines[1:], **known)[0].outline(41)
    for learned in (None, outline):
        assert read(*lines[:11], outline=learned, **known)[1] == pytest.approx(0.24, abs=0.02)


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_of_epochs_does_not_put_a_bar_into_the_last(setting):
    assert read(setting.format(name="epoch"), bar("", 1, 10), bar("", 2, 10), epochs=40)[1] == 0.2


MADE, FITS = "GPU available: True (cuda), used: True", "Total estimated model params size (MB): 4"
LOGS = "{'loss': 2, 'epoch': %s}"
RESTORES = "Restoring states from the checkpoint path at last.ckpt"
TUNES = RESTORES.replace("last", "runs/.lr_find_f58d0cf7-be75-4cc3-b28a-92186e99e326")
EPOCHS = ["Epoch 1 ok", "Epoch 2 ok"]
FOLDS = ["Fold 1/5", "Epoch 1 ok", "Epoch 4 ok", "Fold 2/5", "Epoch 1 ok", "Epoch 4 ok"]
ROUNDS = ["Epoch 1 ok", "Epoch 4 ok", "Round 1 done", "Epoch 1 ok", "Epoch 4 ok", "Round 2 done"]


@pytest.mark.parametrize(
    ("first", "second", "is_from_zero"),
    [
        ([MADE, FITS], [MADE, FITS], True),
        ([MADE, FITS], [MADE, RESTORES, FITS, MADE, FITS], False),
        ([MADE, FITS], [MADE, f"{FITS}\n{RESTORES}"], False),
        ([MADE, FITS], [MADE, FITS, RESTORES], True),
        (["Epoch 4 ok", "Epoch 0 ok", "Epoch 4 ok"], ["Epoch 0 ok", "Epoch 1 ok"], False),
        (FOLDS[:-1], ["Fold 1/5", *EPOCHS], True),
        (ROUNDS[:-1], [*EPOCHS, "Round 3 done"], False),
        (FOLDS[:3], ["Fold 2/5", *EPOCHS], False),
        (FOLDS, ["Fold 2/5", "loaded fold 1 score", *EPOCHS], False),
        (
            ["seed: 42", "Seed 1", *FOLDS[1:3], "Seed 2", *FOLDS[1:3]],
            ["seed: 42", "Seed 1", *EPOCHS],
            True,
        ),
        (["seed 43", "seed 42", *FOLDS[1:3]], ["seed 42", "seed 43", *EPOCHS], True),
        (ROUNDS[:-1], [*EPOCHS, "Round 2 done"], False),
        *(
            ([form % 1, LOGS % 2, form % 2, LOGS % 2], [form % at, LOGS % 0.1, LOGS % 0.2], at == 1)
            for form in ("with seed=%d", "fold_%d", "Fold no. %d", "{'round': %d}", "Stage %d")
            for at in (1, 2)
        ),
        ([LOGS % 2, LOGS % 0.1, LOGS % 0.2], [LOGS % 0.2, LOGS % 0.3], False),
        ([LOGS % 2, LOGS % 0.1, LOGS % 0.9], [LOGS % 0.1, LOGS % 0.2], True),
        (FOLDS, ["Fold 1/5", *EPOCHS], True),
        (FOLDS, ["Fold 1/5 is done", "Fold 2/5", *EPOCHS], False),
        (FOLDS, ["Fold 2/5", *EPOCHS, "Fold 1/5"], False),
        (FOLDS, ["Fold 1/5", "Epoch 3 ok", "Epoch 4 ok", "Fold 2/5", *EPOCHS], False),
        (FOLDS[:3], ["Fold 1/5", *EPOCHS], True),
        (["Seed 81", *FOLDS], ["Seed 7", "Fold 1/5", *EPOCHS], True),
        (ROUNDS, [*EPOCHS, "Round 1 done"], True),
        (ROUNDS, [*EPOCHS, "Round 3 done"], False),
        (["Fold 1/5", MADE, FITS, "Fold 2/5", MADE, FITS], ["Fold 1/5", MADE, FITS], True),
        (["Fold 1/5", MADE, FITS, "Fold 2/5", MADE, FITS], ["Fold 2/5", MADE, FITS], False),
        ([MADE], [MADE, FITS], False),
        ([MADE, FITS], [FITS], False),
        ([MADE, TUNES, FITS], [MADE, TUNES, FITS], True),
        ([MADE, TUNES, FITS], [MADE, TUNES, RESTORES, FITS], False),
        (["Epoch 1 ok", "Epoch 4 ok"], ["Epoch 1 ok", "Epoch 2 ok"], True),
        (["Epoch 0 ok", "Epoch 4 ok"], ["Epoch 0 ok", "Epoch 1 ok"], True),
        (["Epoch 1 ok", "Epoch 4 ok"], ["Frozen in epoch 1", "Epoch 4 ok"], False),
        (["Epoch 1 ok", "Epoch 4 ok"], ["Skipping epoch 1", "Skipping epoch 2"], False),
        (["Epoch 1 ok", "Epoch 4 ok"], ["Epoch 4 ok", "Epoch 1 ok"], False),
        (["Epoch 1 ok", "Epoch 2 ok"], ["Epoch 1 ok", "Epoch 2 ok"], False),
        ([LOGS % 0.4], [LOGS % 0.1, LOGS % 0.21], True),
        ([LOGS % 0.4], [LOGS % 0.3, LOGS % 0.4], False),
    ],
)
def test_a_start_from_zero_shows_even_where_the_whole_is_unknown(first, second, is_from_zero):
    earlier, done = read(*first)
    later, _ = read(*second, reached=earlier.reached)
    assert (done, later.is_from_zero()) == (None, is_from_zero)


@pytest.mark.parametrize(("first_step", "is_from_zero"), [(2, True), (51, False)])
def test_a_trainer_that_trains_several_times_is_found_out_by_its_bar(first_step, is_from_zero):
    found = {"uses_trainer": True, "is_repeated": True}
    evaluation = [bar("", at, 9, 6 * at) for at in (1, 8, 9)]
    earlier, _ = read(*evaluation, bar("", 20, 100, 9), bar("", 60, 100, 30), *evaluation, **found)
    again = *evaluation, bar("", 0, 100, 0), bar("", first_step, 100)
    assert read(*again, reached=earlier.reached, **found)[0].is_from_zero() == is_from_zero


def test_other_epochs_and_validation_losses_do_not_confuse_it():
    assert read("Epoch 7/10 .", "No gain since epoch 2.", "Epoch 8/10 .")[1] == 0.7
    assert read(*(bar("train loss 0.3 | val loss 0.4: ", at, 10, at) for at in (1, 2)))[1] == 0.2


def test_lightning_may_stop_by_steps():
    assert read(*(f"Epoch 0/-2 ━━━━ {at}/80 0:00:01 •" for at in (10, 20)), batches=200)[1] == 0.1


def test_a_run_that_resumes_does_not_seem_to_begin_at_zero():
    by_passes = read(*(bar("Training: ", at, 10, at) for at in (1, 2)), epochs=8)[0]
    by_epochs = read(*(bar("Epoch 1: ", at, 10, at) for at in (1, 2)), epochs=8, from_zero=True)[0]
    assert by_passes.reading(1).began_at is None and by_epochs.reading(1).began_at > 1 / 8


def test_steps_that_go_on_across_epochs_are_the_whole_job():
    assert (
        read(*(f"epoch {1 + step // 30} step {step}/300 ok" for step in (10, 20, 40, 50)))[1]
        == 0.167
    )


@pytest.mark.parametrize(
    ("line", "parameters"),
    [
        ("Total params: 1.0 M    ", 10**6),
        ("25.6 M    Total params", 25_600_000),
        (" Total params: 10,201 (39.85 KB)", 10_201),
        ("  Number of trainable parameters = 124,439,808 ", 124_439_808),
        ("trainable params: 4,194,304 || all params: 6,742,609,920 || x", 6_742_609_920),
        ("Model llama3 8B size: 8,030,261,248 total parameters", 8_030_261_248),
        ("Total number of parameters in billions: 6.74", 6_740_000_000),
        ("number of parameters: 123.65M", 123_650_000),
    ],
)
def test_parameter_counts(line, parameters):
    assert read(line)[0].parameters == parameters


@pytest.mark.parametrize(
    ("pattern", "line", "found"),
    [
        ("game {done}/{total}", "the game is on: game  1,200 / 5000, ok", (1200, 5000)),
        ("{percent}% complete", "at 3: 12.5% complete", (12.5, 100)),
        ("frames={done}{total=900}", "frames=30 fps=9", (30, 900)),
        ("(a+)+ {percent}", "a" * 400, None),
    ],
)
def test_patterns(pattern, line, found):
    assert ProgressPattern(pattern).read(line) == found


def test_a_look_at_a_huge_log_or_an_endless_line_is_bounded(tmp_path):
    (log := tmp_path / "log").write_text("step 1/9\n" * 10**5)
    os.truncate(log, 5 << 30)
    pieces, splitter = list(FileTail(None, [log], 0.0).read()), LineSplitter()
    assert [len(each.data) for each in pieces] == [PIECE_BYTES] * 2
    for piece in [*pieces, *pieces[1:] * 50]:
        texts = splitter.split(piece.data).texts
        assert len(texts) <= MOST_LINES and max(map(len, texts)) < 600


def test_an_earlier_runs_output_is_not_read(tmp_path):
    (log := tmp_path / "log").write_text("old")
    tail = FileTail(None, [log], None)
    assert not list(tail.read())
    log.write_text("old and new")
    assert [each.data for each in tail.read()] == [b" and new"]


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs another user")
def test_a_log_is_read_with_its_owners_rights(tmp_path):
    (secret := tmp_path / "secret").write_text("step 1/9\n")
    secret.chmod(0o600)
    assert not list(FileTail((65534, 65534, ()), [secret], 0.0).read())


def test_no_jumble_of_counters_breaks_the_reader():
    chance = Random(0)
    forms = [
        "epoch {}/{} loss",
        "Epoch {} [{}/9]",
        "step {}/{} .",
        "Total steps {}{}.",
        "Num Epochs = {}{}.",
        "{{'loss': 1, 'epoch': {}.{}}}",
    ]
    forms += [
        "5%|#| {}/{} [00:01<00:01, 1it/s]",
        "train: 5%| | {}.k/{}.. [::::1<?, ?]",
        "{}/{} ━━ x",
        "Working ━━ {}/{} x",
    ]
    outline = None
    for _ in range(300):
        counts = {name: chance.choice([0, 3, 9]) for name in ("epochs", "steps", "batches")}
        found = Recognition("", **counts, has_epochs=False, uses_trainer=chance.random() < 0.5)
        reader = LogReader(Expected(found, "", outline))
        for second in range(40):
            line = chance.choice(forms).format(chance.randrange(10), chance.choice([0, 1, 9, 9]))
            reader.read(LineSplitter().split(f"{line}\n".encode()), second // 2)
            if reading := reader.reading(second // 2):
                assert 0 <= reading.done < 1 and reading.done_per_s > 0
        outline = reader.outline(21)
