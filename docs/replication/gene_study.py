"""Gene lists beside limma's: python docs/replication/gene_study.py [runs]

Of 6,000 genes, 600 differ between two groups by 3.6 standard errors of a typical gene. Varying
variances are 4 over a chi-squared variable with 4 degrees of freedom. It needs R with limma.
"""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd

import robustreg as rr

N_GENES, N_TRUE = 6000, 600
DESIGNS = {"6 v 6": (6, 6, 1), "6 v 6, 3 batches": (6, 6, 3), "2 v 10": (2, 10, 1)}
LAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t3": lambda rng, shape: rng.standard_t(3, shape) / 1.4,
}
LIMMA = """
input <- file("stdin", "rb")
values <- matrix(readBin(input, "double", 1e6), ncol = {n})
fit <- limma::eBayes(limma::lmFit(values[-(1:{p}), ], t(values[1:{p}, ])))
cat(p.adjust(fit$p.value[, 2], "BH"))
"""


def limma(Y, design):
    script = LIMMA.format(n=len(design), p=design.shape[1])
    values = np.hstack([design, Y]).tobytes()
    return np.array(subprocess.check_output(["Rscript", "-e", script], input=values).split(), float)


def counts(rng, first, second, n_batches, law, varying):
    """True and false discoveries, for each method."""
    order = np.arange(first + second)
    batches = pd.get_dummies(order % n_batches, drop_first=True)
    design = np.column_stack([order >= 0, order >= first, batches]).astype(float)
    Y = law(rng, (len(order), N_GENES)) * (np.sqrt(4 / rng.chisquare(4, N_GENES)) if varying else 1)
    Y[first:, :N_TRUE] += 3.6 * np.sqrt(1 / first + 1 / second) * rng.choice([-1, 1], N_TRUE)
    adjusted = [limma(Y, design)] + [
        rr.adaptive_huber_many(Y, design, cov_type=kind).test("Q(1)").pvalue_adjusted
        for kind in ("moderated", "HC3")
    ]
    return [(np.sum(each[:N_TRUE] < 0.05), np.sum(each[N_TRUE:] < 0.05)) for each in adjusted]


if __name__ == "__main__":
    runs, rng = int(sys.argv[1]) if len(sys.argv) > 1 else 10, np.random.default_rng(0)
    print('| Design | Noise | Variances | limma | `"moderated"` | `"HC3"` |\n' + "|---" * 6 + "|")
    for design, law, varying in itertools.product(DESIGNS, LAWS, [False, True]):
        means = np.mean([counts(rng, *DESIGNS[design], LAWS[law], varying) for _ in range(runs)], 0)
        cells = [
            f"{true:.0f} / {100 * false / max(true + false, 1):.1f} |" for true, false in means
        ]
        print(f"| {design} | {law} | {'varying' if varying else 'equal'} |", *cells)
