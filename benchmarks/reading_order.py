"""How well the orders of `bagwise review` choose the scans to read next.

    python -m benchmarks.reading_order errors [MODEL]        flipped labels, on the slice features
    python -m benchmarks.reading_order informative [MODEL [DRAWS]]
    python -m benchmarks.reading_order flip SHEET OUT.csv    a sheet with a tenth of it flipped
    python -m benchmarks.reading_order found RESULTS SHEET   the flips that lead a folder's queue
    python -m benchmarks.reading_order afterwards SHEET SCORES [SCORES ...]

For scans, run `flip`, then `bagwise compare` with the flipped sheet, then `found` with the true
one. `afterwards` needs no training. It takes the out-of-fold probabilities of models that learned
the true labels, as `compare`'s out_of_fold.csv or the tables of `benchmarks.ct_ich`. It flips
labels only then, so it leaves out the harm that flips do to a model. SHEET has the scans in its
first column and 0 or 1 in its second.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from bagwise import make_model, read_bags
from bagwise.stats.reading_order import informative_order, label_error_order
from bagwise.workflows.compare import compare
from bagwise.workflows.reviewing.folder import COMPARED_COLUMNS, ResultsFolder
from bagwise.workflows.reviewing.labels import KnownLabels
from bagwise.workflows.reviewing.question import Question
from benchmarks.feature_sets import print_header, print_row, public_bags, public_file

COHORTS, RUNS = ("cq500", "rsna"), range(5)
FLIPPED, READ = 0.1, 0.2
FIRST_LABELS, MORE_LABELS = 30, 30


def read_sheet(path):
    return pd.read_csv(path, index_col=0, converters={0: str}).iloc[:, 0].rename_axis("scan")


def flipped(truth, seed):
    return truth ^ (
        np.random.default_rng(seed).permutation(len(truth)) < round(FLIPPED * len(truth))
    )


def share_found(queue, is_flipped):
    return is_flipped[queue[: int(READ * len(is_flipped))]].sum() / is_flipped.sum()


def share_found_in(results, truth):
    """In the queue that `bagwise review RESULTS --order label-errors` shows."""
    folder = ResultsFolder(Path(results))
    question = Question.of(folder.results.model)
    labels = KnownLabels(folder.results, folder.compared_labels, COMPARED_COLUMNS, question)
    given = pd.Series(labels.text) == "positive"
    return share_found(labels.suspects, given != truth[given.index])


def errors(model="auto"):
    print_header("cohort", "scans", "flips in the first fifth: mean", "lowest", "highest")
    for cohort in COHORTS:
        shares = []
        for run in RUNS:
            bags = read_bags(path := public_file(f"slice_features/{cohort}_{run}.csv"))
            truth = pd.Series(bags.labels, bags.ids, name="label").astype(int).rename_axis("scan")
            with tempfile.TemporaryDirectory() as folder:
                flipped(truth, run).to_csv(sheet := Path(folder, "flipped.csv"))
                compare(path, labels=sheet, models=[model], output=Path(folder, "compared"))
                shares.append(share_found_in(Path(folder, "compared"), truth))
        print_row(cohort, len(truth), *(f"{f(shares):.0%}" for f in (np.mean, min, max)))


def flip(sheet, output):
    flipped(read_sheet(sheet), 0).to_csv(output)


def found(results, sheet):
    print(f"{share_found_in(results, read_sheet(sheet)):.0%} of the flips are in the first fifth")


def read_scores(path):
    return pd.read_csv(path, dtype={"scan": str}).set_index("scan").probability


def afterwards(sheet, *tables):
    scores = pd.concat(map(read_scores, tables)).groupby(level=0).mean().dropna()
    truth = read_sheet(sheet)[scores.index].to_numpy()
    shares = np.array(
        [
            share_found(label_error_order(given, scores.to_numpy()), given != truth)
            for given in (flipped(truth, seed) for seed in range(1000))
        ]
    )
    print_header("scans", "AUC", "flips in the first fifth: mean", "draws with 60% or more")
    auc = roc_auc_score(truth, scores)
    print_row(len(truth), f"{auc:.3f}", f"{shares.mean():.0%}", f"{np.mean(shares >= 0.6):.0%}")


def labels_bought(name, bags, y, seed):
    """AUC and log loss on half of the cohort, after more labels from the other half."""
    test, rest = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
    first, pool = rest[:FIRST_LABELS], rest[FIRST_LABELS:]

    def fit(rows):
        return make_model(name).fit([bags[row] for row in rows], y[rows])

    def scored(model):
        probability = model.predict_proba([bags[row] for row in test])[:, 1]
        return roc_auc_score(y[test], probability), log_loss(y[test], probability)

    model = fit(first)
    answers = list(model.explain_all([bags[row] for row in rest]))
    uncertainty = np.array([answer.uncertainty for answer in answers[FIRST_LABELS:]])
    vectors = [answer.embedding for answer in answers]
    parts = () if vectors[0] is None else np.split(np.array(vectors), [FIRST_LABELS])[::-1]
    orders = (np.arange(len(pool)), informative_order(uncertainty, *parts))
    return [scored(model), *(scored(fit([*first, *pool[o[:MORE_LABELS]]])) for o in orders)]


def informative(model="auto", draws=10):
    print_header("cohort", "labels", "AUC", "log loss")
    names = [f"{FIRST_LABELS}", *(f"+{MORE_LABELS} {how}" for how in ("at random", "informative"))]
    for cohort in COHORTS:
        sets = [public_bags(f"slice_features/{cohort}_{run}.csv") for run in RUNS]
        scores = np.array(
            [labels_bought(model, *sets[n % len(sets)], n) for n in range(int(draws))]
        )
        for name, (auc, loss) in zip(names, scores.mean(axis=0), strict=True):
            print_row(cohort, name, f"{auc:.3f}", f"{loss:.3f}")
        gain = scores[:, 2] - scores[:, 1]
        means, errors_ = gain.mean(axis=0), gain.std(axis=0, ddof=1) / np.sqrt(len(gain))
        print_row(cohort, "difference", *map("{:+.3f} ± {:.3f}".format, means, errors_))


if __name__ == "__main__":
    commands = {f.__name__: f for f in (errors, informative, flip, found, afterwards)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
