"""How hard each skill and item is, on the scale of logits."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from ktfast.arrays import slices
from ktfast.data.skill_sets import SkillSets
from ktfast.inference.trained import Trained
from ktfast.models.base import Model
from ktfast.models.batch import single_answers
from ktfast.models.state import most_students


def _difficulties(
    model: Model,
    item: NDArray,
    skill_set: NDArray,
    skill_sets: SkillSets,
    measures: dict[str, NDArray],
) -> NDArray:
    parts = []
    for some in slices(len(item), most_students(model.initial_state())):
        questions = single_answers(
            item[some],
            skill_set[some],
            skill_sets,
            model.device,
            measures={name: each[some] for name, each in measures.items()},
            coding=model.feature_coding,
        )
        parts.append(model.difficulty(questions))
    return torch.cat(parts).cpu().numpy()


def difficulty(tracer: Trained) -> pd.DataFrame:
    vocabulary = tracer.vocabulary
    skills, items = vocabulary.skills, vocabulary.items
    codes, cells = pd.factorize(skills.append(vocabulary.item_skills))
    item = np.append(
        np.zeros(len(skills), int), np.arange(1, len(items) + 1) * vocabulary.uses_items
    )
    which = np.append(np.full(len(skills), -1), np.arange(len(items)))
    vectors = {} if vocabulary.by_item else vocabulary.coding.vector_rows(items, which)
    found = _difficulties(tracer.model, item, codes + 1, vocabulary.skill_table(cells), vectors)
    if vocabulary.by_item:
        return pd.DataFrame({"kind": "item", "item": skills, "skill": skills, "difficulty": found})
    frames = [
        pd.DataFrame(
            {
                "kind": "skill",
                "item": pd.Series([None] * len(skills), dtype=skills.dtype),
                "skill": skills,
            }
        ),
        pd.DataFrame(
            {
                "kind": "item",
                "item": items,
                "skill": vocabulary.item_skills.where(vocabulary.item_skills != ""),
            }
        ),
    ]
    return pd.concat([each for each in frames if len(each)], ignore_index=True).assign(
        difficulty=found
    )


def of_skills(model: Model, skills: NDArray) -> NDArray:
    return _difficulties(model, 0 * skills, np.arange(len(skills)), SkillSets.singles(skills), {})
