"""About how long a run takes on one processor core."""

from ktfast.reproduce import plan, sources
from ktfast.reproduce.plan import Run
from ktfast.reproduce.results import Results

METHOD = (
    "Times are estimates, for one core of a CPU. They are the run's recorded time or that of its "
    "other folds, or else a rate for the model times the number of answers. Early stopping can "
    "halve or double them."
)
ANSWERS = {
    "assist2009": 325_589,
    "assist2015": 683_801,
    "assist2017": 941_502,
    "statics2011": 186_642,
    "junyi": 3_303_165,
}
# Seconds to train one fold, for each 100,000 answers of the whole data set: rounded from runs on
# the benchmarks, on one thread of a Xeon or an EPYC. The hypernetwork's is at `TIMED_PRODUCTS`.
RATES = {
    **dict.fromkeys(("pfa", "best-lr"), 0.5),
    **dict.fromkeys(("bkt", "elo", "irt", "tirt"), 1.0),
    **dict.fromkeys(("dkvmn", "deep-irt", plan.DI, "sakt", "simplekt"), 10.0),
    **dict.fromkeys(plan.DKT_MODELS, 25.0),
    plan.PLUS: 6.0,
    plan.HN: 20.0,
    "akt": 50.0,
}
TIMED_PRODUCTS = 4 * 20 * 50**2  # multiplications in a step with 20 slots of 50, and no lags
GROWTH = 0.9  # ten times the multiplications take about eight times as long


def _rate(run: Run, results: Results) -> float:
    if run.model != plan.HN:
        return RATES[run.model]
    options = results.facts(run)["config"]["options"]
    matrices = 5 + options["lags"] if options["lags"] else 4
    products = matrices * options["slots"] * options["dim"] ** 2
    return RATES[run.model] * (products / TIMED_PRODUCTS) ** GROWTH


def _answers(run: Run, data: sources.Sources) -> int:
    if run.data in plan.SIMULATIONS:
        return sources.SIMULATED_STUDENTS * plan.SIMULATIONS[run.data][0]
    if run.data in ANSWERS or data.absence(run.data):
        return ANSWERS.get(run.data, 0)
    return len(data.read(run.data, run.protocol))


def seconds(run: Run, data: sources.Sources, results: Results) -> float:
    """0 if nothing is known of the data."""
    for found in results.folds(run, [run.fold]), results.folds(run):
        if timed := [each["cpu_seconds"] for each in found if each["cpu_seconds"] is not None]:
            return sum(timed) / len(timed)
    return _rate(run, results) * _answers(run, data) / 100_000
