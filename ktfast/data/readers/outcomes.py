"""Turns scores, words, or answers and their key into right and wrong."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ktfast.data.log import NO_OUTCOME
from ktfast.data.readers import values
from ktfast.data.readers.reading import Reading
from ktfast.data.readers.values import Column
from ktfast.errors import KtfastError

WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "correct", "right"], np.inf),
    **dict.fromkeys(["false", "f", "no", "n", "incorrect", "wrong", "hint"], -np.inf),
    **dict.fromkeys(["unknown", "study"], np.nan),
}


def is_word(cell: str) -> bool:
    return cell.strip().lower() in WORDS


def are_scores(cells: pd.Index) -> bool:
    """Whether most of these distinct values are numbers, outcomes in words, or unknown."""
    known = cells.str.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)? ?%?")
    known |= cells.str.lower().isin([*WORDS, *values.UNKNOWN])
    return len(cells) == 0 or bool(known.mean() > 0.5)


def scores(column: Column) -> NDArray[np.float64]:
    """NaN where there is none. Words are infinite, so that no pass mark changes them."""
    return values.numbers(
        column, WORDS, "an outcome: use 0/1, true/false or correct/incorrect/hint"
    )


def no_response(reading: Reading) -> float:
    """The score that stands for no answer, or NaN."""
    score = reading.get("no_response")
    try:
        return np.nan if score in (None, "") else float(score)
    except ValueError:
        raise KtfastError(f"no_response must be a number or ''; got {score!r}") from None


def passes(score: NDArray | float, pass_mark: float | None) -> NDArray | bool:
    return score >= (1 if pass_mark is None else pass_mark)


def _unanswered(column: Column, found: NDArray[np.float64]) -> NDArray[np.bool_]:
    """-1 is no response where it is the only negative score, and wrong answers have 0."""
    reading, minus_one = column.reading, found == -1
    if reading.get("no_response") is not None or not minus_one.any():
        return found == no_response(reading)
    if (found == 0).any() and not (np.isfinite(found) & (found < 0) & ~minus_one).any():
        reading.settle("no_response", "-1")
        return minus_one
    if reading.get("pass_mark") is None:
        raise KtfastError(
            f"{column.place(int(minus_one.argmax()))}: the score -1 in column {column.name!r} may "
            "be no response or a wrong answer; pass --no-response=-1 for the first, or the lowest "
            "correct score as --pass-mark for the second"
        )
    reading.settle("no_response", "")
    return np.zeros(len(found), bool)


def _pass_mark(column: Column, found: NDArray[np.float64]) -> float | None:
    """A saved mark such as 60 must not fail every answer of a log that is marked already."""
    reading = column.reading
    mark = reading.get("pass_mark")
    if mark is None or reading.options.pass_mark is not None or 0 < mark <= 1:
        return mark
    numbers = found[np.isfinite(found)]
    if not np.isin(numbers, (0, 1)).all() or not (numbers == (mark > 1)).any():
        return mark
    if reading.same_columns("correct"):
        raise KtfastError(
            f"column {column.name!r} holds only 0 and 1, but the model was trained with a pass "
            f"mark of {mark:g}; pass --pass-mark 1 if they are outcomes, or --pass-mark {mark:g} "
            "if they are scores"
        )
    return None


def from_scores(column: Column) -> tuple[NDArray[np.int8], int]:
    """1, 0 or NO_OUTCOME for each row; and how many scores were partial, without a pass mark."""
    found = scores(column)
    unanswered = _unanswered(column, found) | np.isnan(found)
    mark, partial = _pass_mark(column, found), 0
    if mark is None:
        wrong = np.isfinite(found) & ((found < 0) | (found > 1)) & ~unanswered
        if wrong.any():
            row = int(wrong.argmax())
            if 1 < row == len(found) - 1 and found[row] == found[~unanswered][:-1].sum():
                raise KtfastError(f"{column.place(row)}: this looks like a totals row; remove it")
            raise KtfastError(
                f"{column.place(row)}: the score {found[row]:g} in column {column.name!r} is not "
                "from 0 to 1; give the lowest correct score with --pass-mark, a score that means "
                "no answer with --no-response, or another column with --correct"
            )
        if partial := int(((found > 0) & (found < 1)).sum()):
            column.reading.settle("partial_credit", True)
    return np.where(unanswered, np.int8(NO_OUTCOME), passes(found, mark)), partial


def from_key(answer: Column, key: Column) -> NDArray[np.int8]:
    """Right where the two are the same, in any letter case; NO_OUTCOME where either is blank."""
    chosen, right = (values.text(each.cells) for each in (answer, key))
    chosen, right = (values.rename(ids, ids.categories.str.lower()) for ids in (chosen, right))
    same = chosen.set_categories(right.categories).codes == right.codes
    return np.where((chosen.codes < 0) | (right.codes < 0), np.int8(NO_OUTCOME), same)
