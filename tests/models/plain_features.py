"""deep-irt-plus's features, each worked out afresh from the whole of a student's history."""

import math
from itertools import pairwise
from statistics import mean
from typing import NamedTuple

PRIOR = {"overall": 0.5, "skill": 0.4, "item": 0.3}
DRIFT = {
    "steady": {"overall": 0.001, "skill": 0.01, "item": 0.02},
    "middling": {"overall": 0.001, "skill": 0.05, "item": 0.1},
    "quick": {"overall": 0.04, "skill": 0.25, "item": 0.3},
}


class Answer(NamedTuple):
    position: int
    time: float  # the position, without a clock
    item: int  # 0 for none
    skills: tuple
    correct: int
    measures: dict
    skill_easiness: float
    item_easiness: float
    item_answers: float
    slope: float

    @property
    def expected(self):
        return 1 / (1 + math.exp(-self.skill_easiness - self.item_easiness))

    @property
    def shares(self):
        skills = {("skill", each): 1 / len(self.skills) for each in self.skills}
        return {("overall", 0): 1} | skills | ({("item", self.item): 1} if self.item else {})


def log(value):
    return math.log1p(value) if value > 0 else 0


def ratings(past, speed):
    means, variances = {}, {}
    for answer in past:
        shares = answer.shares
        for key in shares:
            means.setdefault(key, 0), variances.setdefault(key, PRIOR[key[0]])
        ability = sum(share * means[key] for key, share in shares.items())
        variance = sum(share**2 * variances[key] for key, share in shares.items())
        logit = answer.skill_easiness + answer.item_easiness + answer.slope * ability
        p = 1 / (1 + math.exp(-logit))
        damping = 1 + variance * answer.slope**2 * p * (1 - p)
        for key, share in shares.items():
            gain = share * variances[key] * answer.slope / damping**0.5
            means[key] += gain * (answer.correct - p)
            variances[key] += DRIFT[speed][key[0]] - gain**2 * p * (1 - p)
    return means


def ability(past, prior):
    surprise = sum(each.correct - each.expected for each in past)
    return surprise / (sum(each.expected * (1 - each.expected) for each in past) + prior)


def faded(past, now, outcome, span):
    times = [each.time for each in past] + [now]
    return sum(
        math.prod(1 / (1 + (b - a) / span) for a, b in pairwise(times[i:]))
        for i, each in enumerate(past)
        if each.correct == outcome
    )


def of_record(everything, key, answer, timed):
    past = [each for each in everything if key in each.shares]
    rights = [each for each in past if each.correct]
    right, wrong, met = len(rights), len(past) - len(rights), bool(past)
    gap = answer.time - past[-1].time if met else 0
    gaps = [0, 0] + [b.time - a.time for a, b in pairwise(past)]
    signs = [0, 0, 0] + [2 * each.correct - 1 for each in past]
    response = log(past[-1].measures.get("response_time", 0)) / 2 if met else 0
    short, long = (600, 2 * 86400) if timed else (10, 100)
    return {
        "wrong": log(wrong) / 2,
        "right": log(right) / 2,
        "tries": log(len(past)) / 2,
        "few_wrong": 1 / (1 + wrong),
        "few_right": 1 / (1 + right),
        "balance": (right - wrong) / (len(past) + 2),
        "new": not met,
        "gap": log(gap) / 6,
        "just_now": met / (1 + gap / (60 if timed else 1)),
        "ability": ability(past, 1),
        **{f"outcome_{back}": signs[-back] for back in (1, 2, 3)},
        "lately": sum(0.8**i * (each.correct - each.expected) for i, each in enumerate(past[::-1])),
        **{f"{speed}_rating": ratings(everything, speed).get(key, 0) for speed in DRIFT},
        "gap_1": log(gaps[-1]) / 6,
        "gap_2": log(gaps[-2]) / 6,
        "since_right": log(answer.time - rights[-1].time) / 6 if rights else 0,
        "since_first": log(answer.time - past[0].time) / 6 if met else 0,
        "short_wrong": log(faded(past, answer.time, 0, short)),
        "short_right": log(faded(past, answer.time, 1, short)),
        "long_wrong": log(faded(past, answer.time, 0, long)) / 2,
        "long_right": log(faded(past, answer.time, 1, long)) / 2,
        "answers_since": log(answer.position - past[-1].position) / 3 if met else 0,
        "sittings": log(met + sum(each >= 1800 for each in gaps)) / 2,
        **{
            f"this_{name}": met / (1 + gap / seconds)
            for name, seconds in {"second": 1, "moment": 8, "minute": 60, "hour": 3600}.items()
        },
        "slow_right": response * (signs[-1] > 0),
        "slow_wrong": response * (signs[-1] < 0),
        "boost": timed and met and gap < 1800,
        "fresh": -log(gap / 1800) / 4,
    }


def features(past, answer, timed):
    """By name: the context, the features of mastery, and the evidence."""
    overall = of_record(past, ("overall", 0), answer, timed)
    item = of_record(past, ("item", answer.item), answer, timed)
    skills = [of_record(past, ("skill", each), answer, timed) for each in answer.skills]
    skill = {name: mean(float(each[name]) for each in skills) for name in overall}
    run = 0
    while run < len(past) and (past[-1 - run].item or past[-1 - run].skills) == (
        answer.item or answer.skills
    ):
        run += 1
    rested = len(past)  # answers before this sitting
    times = [each.time for each in (*past, answer)]
    while timed and rested and times[rested] - times[rested - 1] < 1800:
        rested -= 1
    rating = ratings(past[:rested], "steady").get(("overall", 0), 0)
    previous = past[-1].correct if past else 0
    sign, trust = 2 * answer.correct - 1, answer.item_answers / (answer.item_answers + 30)
    scopes = {"overall": overall, "skill": skill, "item": item}
    return (
        {f"{scope}_{name}": own[name] for scope, own in scopes.items() for name in own}
        | {name: overall[name] for name in ("gap", "this_second", "this_moment", "this_minute")}
        | {name: skill[name] for name in ("tries", "right", "boost", "fresh")}
        | {
            f"{name}_if_{word}": (answer.correct == outcome) * log(value) / 2
            for name, value in answer.measures.items()
            for outcome, word in enumerate(["wrong", "right"])
        }
        | {
            "easiness": answer.skill_easiness + answer.item_easiness,
            "skill_easiness": answer.skill_easiness,
            "item_easiness": answer.item_easiness,
            "trust": trust,
            "item_answers": log(answer.item_answers) / 5,
            "ability": ability(past, 1.5),
            "early": (1 + answer.position) ** -0.5,
            "repeat": run > 0,
            "repeat_of_right": (run > 0) * previous,
            "repeats": log(run),
            "first_repeat": run == 1,
            "previous_outcome": previous,
            "skills": math.log(len(answer.skills)),
            "new_item": item["new"],
            "same_sitting": skill["boost"] > 0,
            "slope": answer.slope,
            "easiness_if_practised": (1 - skill["new"]) * answer.skill_easiness,
            "rating_if_practised": (1 - skill["new"]) * rating,
            "rating_if_new": skill["new"] * rating,
            "practised": 1 - skill["new"],
            "not_wrong": -skill["wrong"],
            "fresh_right": skill["long_right"],
            "outcome": sign,
            "surprise": 2 * (answer.correct - answer.expected),
            "repeated_outcome": sign * (run > 0),
            "trusted_outcome": sign * trust,
        }
    )
