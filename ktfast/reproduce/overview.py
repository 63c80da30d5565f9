"""The table that the page leads with."""

from ktfast.reproduce import cells, plan
from ktfast.reproduce.plan import Run
from ktfast.reproduce.results import Results
from ktfast.training.tables import markdown, mean

MODELS = (*plan.PAPER_MODELS, "dkt", plan.PLUS)


def _row(results: Results, title: str, runs: list[Run]) -> dict[str, str]:
    runs = [run for run in runs if run.model in MODELS]
    shared = results.shared_folds(run for run in runs if results.folds(run))
    row = {"data": title, "folds": cells.fold_numbers(shared)} | dict.fromkeys(MODELS, "")
    for run in runs:
        without_sd = mean(results.folds(run, shared), "auc", 3).split(" ±")[0]
        row[run.model] = without_sd or cells.missing(results, run.folds())
    return row


def table(results: Results, benchmarks: list[str]) -> list[str]:
    rows = []
    tables = [(data, "paper") for data in benchmarks] + [("assist2009", "default")]
    for data, protocol in tables:
        for items in (False, True)[: 1 + (data in plan.WITH_ITEMS)]:
            runs = [run for run in plan.every_model(data, protocol) if run.uses_items() == items]
            ours = plan.at_its_best(data, protocol, plan.PLUS)
            runs += [ours] * (ours.uses_items() == items)
            title = data + " with items" * items + ", leak-free" * (protocol == "default")
            rows.append(_row(results, title, runs))
    return [
        "Test AUC, as the mean over the folds that all of a row's models have. Rows follow the "
        "paper protocol unless marked leak-free: histories restart every 200 rows, and on "
        "ASSIST2009 an answer with several skills leaks its label. A blank is a model with no "
        "run on those inputs. One fold's test students, those of fold 2, chose the models' default "
        "settings.",
        markdown(rows),
    ]
