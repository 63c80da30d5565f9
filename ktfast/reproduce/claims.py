"""The papers' claims, each judged by its interval."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ktfast.reproduce import cells, plan
from ktfast.reproduce.measuring import CORRELATIONS, NORM_RUNS
from ktfast.reproduce.plan import DI, HN, Run, benchmark
from ktfast.reproduce.resampling import Estimate
from ktfast.reproduce.results import Results
from ktfast.training.tables import interval, markdown

ABOUT_EQUAL = 0.005  # in AUC
PAPER_CHOICES = {
    "rounds": "rounds=3",
    "lags": "lags=1",
    "deltas": "delta1=1.5, delta2=1.5",
    "depth": "depth=2",
}
VERDICTS = ("no", "no: level", "yes")  # by how many of an interval's ends are above zero


class Claim(NamedTuple):
    text: str
    runs: Sequence[Run]
    leads: dict[str, Estimate | None]  # all that it rests on, by what each is a lead over
    within: float | None = None  # for a claim that they are about zero, and not above it

    def standing(self, lead: Estimate) -> int:
        _, low, high = lead
        if self.within is None:
            return (low > 0) + (high > 0)
        return 2 * (-self.within < low and high < self.within)


def _ahead(results: Results, text: str, run: Run, rivals: dict[str, Run]) -> Claim:
    leads = {name: results.lead(run, rival) for name, rival in rivals.items()}
    return Claim(text, [run, *rivals.values()], leads)


def _paper_models(items: bool) -> list[str]:
    return [model for model in plan.PAPER_MODELS if not items or model in plan.ITEM_MODELS]


def _best_on_each(results: Results, benchmarks: Sequence[str]) -> Iterator[Claim]:
    for items, data in product((False, True), benchmarks):
        if items and data not in plan.WITH_ITEMS:
            continue
        best = "akt" if data in ("assist2015", plan.EEDI) else HN
        runs = {model: benchmark(data, "paper", model, items) for model in _paper_models(items)}
        text = f"{best} is best on {data}{' with items' * items}"
        yield _ahead(results, text, runs.pop(best), runs)
    tirt = benchmark("assist2017", "paper", "tirt", True)
    akt = benchmark("assist2017", "paper", "akt")
    yield _ahead(results, "tirt with items beats akt without, on assist2017", tirt, {"akt": akt})


def _on_average(results: Results) -> Iterator[Claim]:
    def claim(text: str, model: str, rivals: Sequence[str], items: bool = False) -> Claim:
        names = [data for data in plan.PUBLIC if not items or data in plan.WITH_ITEMS]
        runs = {
            each: [benchmark(data, "paper", each, items) for data in names]
            for each in (model, *rivals)
        }
        leads = {
            rival: results.mean_lead(runs[model], runs[rival]) for rival in rivals if rival != model
        }
        return Claim(text, [run for each in runs.values() for run in each], leads)

    yield claim(f"{HN} is best on average", HN, _paper_models(False))
    yield claim(f"{HN} is best on average with items", HN, _paper_models(True), True)
    yield claim(f"{HN} beats {DI} on average", HN, [DI])
    yield claim(f"{DI} beats deep-irt on average", DI, ["deep-irt"])
    text = f"dkvmn and deep-irt are about equal on average (within {ABOUT_EQUAL})"
    yield claim(text, "dkvmn", ["deep-irt"])._replace(within=ABOUT_EQUAL)


def _sweeps(results: Results) -> Iterator[Claim]:
    for name, points in plan.SWEEPS.items():
        names = map(cells.assignments, points)
        runs = dict(zip(names, plan.sweep(name, results.overrides), strict=True))
        runs.pop("depth=4", None)  # which the paper finds as good as 2
        chosen = PAPER_CHOICES[name]
        yield _ahead(results, f"{chosen} is best on assist2009", runs.pop(chosen), runs)


def _norms(results: Results) -> Iterator[Claim]:
    for run in NORM_RUNS:
        larger, smaller, sign = ("add", "erase", 1) if run.model == HN else ("erase", "add", -1)
        lead = None
        if found := results.get(run):
            gap, *ends = (sign * each for each in found["add_minus_erase"])
            lead = gap, min(ends), max(ends)
        text = f"{run.model}'s {larger} vector is the longer (in norm)"
        yield Claim(text, [run], {smaller: lead})


def _recovery(results: Results) -> Iterator[Claim]:
    earlier, *proposed = plan.SIMULATED_MODELS
    for address, model in product(plan.ADDRESSES, proposed):
        runs, leads = [], {}
        for data, (items, epsilon) in plan.SIMULATIONS.items():
            first, second = (plan.simulated(address, data, each) for each in (model, earlier))
            runs += [first, second]
            for name in CORRELATIONS:
                place = f"{earlier}: {name}, {items} items, epsilon {epsilon}"
                leads[place] = results.recovery_lead(first, second, name)
        text = f"{model} always recovers ability better, addressed by {address} (in correlation)"
        yield Claim(text, runs, leads)


def _second_paper(results: Results, logs: plan.Logs) -> Iterator[Claim]:
    for data in plan.ON_FIVE_FOLDS:
        forgetting, dkt = (benchmark(data, "paper", model) for model in ("dkt-forget", "dkt"))
        text = f"forgetting helps dkt on {data}, with gaps counted in answers"
        yield _ahead(results, text, forgetting, {"dkt": dkt})
    texts = {
        "forgetting": "forgetting helps",
        "rich features": "rich features help",
        "both": "the two together help",
    }
    for log, (variant, text) in product(logs.rich, texts.items()):
        dkt = plan.ablation(log, "dkt")
        yield _ahead(results, f"{text} dkt on {log}", plan.ablation(log, variant), {"dkt": dkt})


def _row(results: Results, claim: Claim) -> dict[str, str]:
    leads = {name: lead for name, lead in claim.leads.items() if lead}
    if len(leads) < len(claim.leads):
        return {"claim": claim.text, "holds": cells.missing(results, claim.runs)}
    weakest = min(leads, key=lambda name: (claim.standing(leads[name]), leads[name]))
    held = [VERDICTS[claim.standing(lead)] for lead in leads.values()].count("yes")
    return {
        "claim": claim.text,
        "holds": VERDICTS[claim.standing(leads[weakest])],
        "weakest lead": interval(leads[weakest]),
        "over": weakest,
        "comparisons that hold": f"{held} of {len(leads)}",
    }


def everything(results: Results, benchmarks: Sequence[str], logs: plan.Logs) -> list[str]:
    first = [
        *_best_on_each(results, benchmarks),
        *_on_average(results),
        *_sweeps(results),
        *_norms(results),
        *_recovery(results),
    ]
    return [
        "A claim holds if each lead that it rests on has its whole 95% interval above zero. "
        '"Level" means that the weakest interval includes zero. Leads are in test AUC unless '
        "the claim says otherwise, over the folds that both sides have. Intervals cover the choice "
        "of students and not of seeds, and are not widened for the number of claims.",
        "### Tsutsumi et al.",
        markdown([_row(results, claim) for claim in first]),
        "### Yu and Zheng",
        markdown([_row(results, claim) for claim in _second_paper(results, logs)]),
    ]
