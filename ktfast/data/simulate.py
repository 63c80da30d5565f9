"""Simulated students from temporal IRT, as in section VI of Tsutsumi et al."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ktfast.arrays import expit
from ktfast.data.log import SKILL_JOINER
from ktfast.errors import KtfastError

MAX_ANSWERS = 50_000_000


class Simulation(NamedTuple):
    answers: pd.DataFrame  # student, order, item, skill, correct, true_ability, true_probability
    items: pd.DataFrame  # item, skill, discrimination, difficulty


def simulate(
    students: int = 2000, items: int = 50, epsilon: float = 0.1, skills: int = 1, seed: int = 0
) -> Simulation:
    """Simulates students who each answer every item once.

    Ability starts as N(0, 1) and takes a step of variance `epsilon` after each answer. Items have
    log discrimination and difficulty N(0, 1), and p = sigmoid(a (ability - b)) by (2). With one
    skill this is the paper's data, in one order for all. With more, each has its own ability,
    which moves only when practised; a third of the items average two, and orders are random.

    Args:
        students: How many students.
        items: How many items, and so answers for each student.
        epsilon: The variance of each step in ability.
        skills: How many skills.
        seed: Fixes all that is random.

    Returns:
        Two DataFrames. `answers` has student, order, item, skill, correct, true_ability and
        true_probability. `items` has item, skill, discrimination and difficulty.

    Example:
        >>> simulated = ktfast.simulate(students=10, items=5)
        >>> len(simulated.answers), len(simulated.items)
        (50, 5)
    """
    if min(students, items, skills) < 1 or not epsilon >= 0 or seed < 0:
        raise KtfastError(
            "students, items and skills must be at least 1; epsilon and seed at least 0"
        )
    if students * max(items, skills) > MAX_ANSWERS:
        raise KtfastError(f"students x items must be at most {MAX_ANSWERS:,}")
    random = np.random.default_rng(seed)
    discrimination, difficulty = np.exp(random.normal(size=items)), random.normal(size=items)
    main = np.arange(items) % skills
    second = np.where(random.random(items) < 1 / 3, random.integers(skills, size=items), main)
    order = np.tile(np.arange(items), (students, 1))
    if skills > 1:
        order = random.permuted(order, axis=1)
    current = np.sqrt(0.5) * (
        random.normal(size=(students, 1)) + random.normal(size=(students, skills))
    )
    ability, everyone = np.empty((students, items)), np.arange(students)[:, None]
    for step, item in enumerate(order.T):
        practised = np.stack([main[item], second[item]], 1)
        ability[:, step] = current[everyone, practised].mean(1)
        current[everyone, practised] += np.sqrt(epsilon) * random.normal(size=(students, 2))
    probability = expit(discrimination[order] * (ability - difficulty[order]))

    names = [
        SKILL_JOINER.join(sorted({f"skill{a + 1}", f"skill{b + 1}"}))
        for a, b in zip(main, second, strict=True)
    ]
    table = pd.DataFrame(
        {
            "item": [f"item{i + 1}" for i in range(items)],
            "skill": names,
            "discrimination": discrimination,
            "difficulty": difficulty,
        }
    )
    answers = table.loc[order.ravel(), ["item", "skill"]].reset_index(drop=True)
    answers.insert(
        0, "student", pd.Index([f"student{i + 1}" for i in range(students)]).repeat(items)
    )
    answers.insert(1, "order", np.tile(np.arange(1, items + 1), students))
    answers["correct"] = (random.random(probability.shape) < probability).ravel().astype(np.int64)
    answers["true_ability"], answers["true_probability"] = ability.ravel(), probability.ravel()
    return Simulation(answers, table)
