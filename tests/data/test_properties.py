"""What holds of every layout: with or without items, on any clock, however the rows are saved."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import ktfast
from ktfast import KtfastError

pytestmark = pytest.mark.filterwarnings("ignore::ktfast.KtfastWarning")
TICKS = {"ms": 1, "second": 1000, "minute": 60_000, "day": 86_400_000}


@dataclass(frozen=True)
class Layout:
    items: bool
    clock: str | None  # one of TICKS, or "order"
    row_per_skill: bool
    duplicates: bool
    bundles: bool
    saved: str
    files: int
    seed: int

    def answers(self, students, length):
        """Coin flips. A bundle's answers share one, and `answer` numbers them."""
        random, count = np.random.default_rng(self.seed), students * length
        opens = (random.random(count) < 0.7) | (np.arange(count) % length == 0) | (not self.bundles)
        gaps = np.where(random.random(count) < 0.1, 10**8, random.integers(3000, 90_000, count))
        item = random.integers(1, 40, count).cumsum() % 40
        frame = pd.DataFrame(
            {
                "answer": range(count),
                "student": np.arange(students).repeat(length),
                "item": item,
                "skill": [[f"a{each % 7}", f"b{each % 3}"][: 1 + each % 2] for each in item],
                "correct": random.integers(2, size=count)[opens.cumsum() - 1],
            }
        )
        if self.bundles and self.clock != "ms":
            frame["bundle"] = opens.cumsum()
        if self.clock == "order":
            frame["order"] = range(count)
        elif self.clock:
            tick = TICKS[self.clock]
            frame["timestamp"] = (1_700_000_000_000 + (gaps * opens).cumsum()) // tick * tick
        return frame if self.items else frame.drop(columns="item")

    def rows(self, answers):
        random = np.random.default_rng(self.seed)
        joined = answers.assign(skill=answers["skill"].str.join("~~"))
        rows = (answers.explode("skill") if self.row_per_skill else joined).reset_index(drop=True)
        if self.duplicates:
            rows = rows.loc[rows.index.repeat(1 + (random.random(len(rows)) < 0.1))]
        if self.saved == "shuffled":
            rows = rows.sample(frac=1, random_state=self.seed)
        return rows[:: -1 if self.saved == "newest first" else 1].reset_index(drop=True)

    def read(self, rows):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{i}.csv") for i in range(self.files)]
            for path, part in zip(paths, np.array_split(rows.index, self.files), strict=True):
                rows.loc[part].to_csv(path, index=False)
            return ktfast.read_log(paths)

    def read_if_clear(self, rows):
        """None for a file that is refused, which must come with the option that settles it."""
        try:
            return self.read(rows)
        except KtfastError as error:
            assert "pass --" in str(error)
            return None


LAYOUTS = st.builds(
    Layout,
    items=st.booleans(),
    clock=st.sampled_from([*TICKS, "order", None]),
    row_per_skill=st.booleans(),
    duplicates=st.booleans(),
    bundles=st.booleans(),
    saved=st.sampled_from(["in order", "newest first", "shuffled"]),
    files=st.integers(1, 3),
    seed=st.integers(0, 99),
)


def shape(log):
    """All of a log but its outcomes."""
    return log.to_frame().drop(columns="correct").assign(row=log.rows)


@settings(max_examples=60)
@given(LAYOUTS, st.sampled_from([3, 30]))
def test_outcomes_change_neither_grouping_nor_order(layout, length):
    rows, random = layout.rows(layout.answers(4, length)), np.random.default_rng(layout.seed)
    by_answer = random.integers(2, size=4 * length)[rows["answer"]]
    outcomes = 1, rows["correct"], by_answer, random.integers(2, size=len(rows))
    alike, *others = (layout.read_if_clear(rows.assign(correct=each)) for each in outcomes)
    for log in filter(None, others):
        pd.testing.assert_frame_equal(shape(log), shape(alike))


@settings(max_examples=100)
@given(LAYOUTS)
def test_rows_add_up(layout):
    rows = layout.rows(layout.answers(5, 20))
    rows = rows.assign(
        correct=rows["correct"].mask(rows.index % 17 == 3),
        student=rows["student"].mask(rows.index % 23 == 5),
    )
    log = layout.read_if_clear(rows)
    assume(log)
    counts = log.provenance.counts
    assert counts["read"] == len(rows) == len(log) + counts["merged"] + counts["dropped"]
    for kind in "merged", "dropped":
        assert counts[kind] == sum(int(n.split()[1]) for n in log.notes if n.startswith(kind))
    assert len(set(log.rows)) == len(log) == counts["kept"]
    assert log.to_frame()["student"].astype(int).tolist() == rows["student"][log.rows].tolist()


@given(LAYOUTS)
@example(Layout(False, None, False, True, False, "in order", 1, 0))
@example(Layout(False, "day", False, True, False, "in order", 1, 0))
def test_coin_flips_score_a_half_or_are_refused(layout):
    if log := layout.read_if_clear(layout.rows(layout.answers(100, 30))):
        tracer = ktfast.fit(log, epochs=2, dim=8, validation_share=0.5, progress=False)
        assert tracer.record["metrics"]["auc"] == pytest.approx(0.5, abs=0.06)


@settings(max_examples=25)
@given(LAYOUTS)
def test_online_equals_batch(layout):
    answers = layout.answers(6, 12).assign(response_ms=np.arange(72) * 300)
    rows = layout.rows(answers)
    log = layout.read_if_clear(rows)
    assume(log)
    tracer = ktfast.fit(log, epochs=1, dim=8, progress=False)
    own = log.take(np.arange(1))
    raw = rows.iloc[own.rows].assign(skill=list(own.skill))
    asked = raw.reindex(columns=["item", "skill", "timestamp"]).rename(
        columns={"timestamp": "time"}
    )
    bundle = np.cumsum(np.ones(len(own)) if own.together is None else ~own.together)
    student, online = tracer.student(), []
    for at in pd.Series(range(len(own))).groupby(bundle).indices.values():
        questions = asked.iloc[at].to_dict("records")
        online += [student.predict(**each) for each in questions]
        for each, row in zip(questions, raw.iloc[at].itertuples(), strict=True):
            student.update(**each, correct=row.correct, response_time=row.response_ms)
    np.testing.assert_allclose(online, tracer.probabilities(own), atol=1e-5)
