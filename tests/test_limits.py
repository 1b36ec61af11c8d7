"""Input past each limit is refused within a bounded number of calls and 2 GB of memory."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import catglm

# Function calls measure work independently of the machine and its load.
MAX_CALL_COUNT = 3_000_000
RUNNER_SOURCE = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
import numpy as np, pandas as pd
import catglm
from catglm import ols

rng, row_count = np.random.default_rng(0), 120_000
data = pd.DataFrame({name: rng.integers(0, 300, row_count) for name in "abc"})
data = data.assign(y=rng.normal(size=row_count), x=rng.normal(size=row_count))
data = data.assign(many=np.arange(row_count) // 4)
names = [f"v{i}" for i in range(6000)]
wide = pd.DataFrame(rng.normal(size=(5, 6001)), columns=["y", *names])
small = data[:500].assign(a=data.a % 5)
twelve_terms = "(" + "+".join(names[:12]) + ")"

def count_call(frame, event, argument):
    global call_count
    call_count += event in ("call", "c_call")
    if call_count > int(sys.argv[1]):
        raise SystemExit("the call limit was exceeded")

outcomes = {}
for case, code in json.load(sys.stdin).items():
    call_count = 0
    sys.setprofile(count_call)
    try:
        outcome = repr(eval(code))
    except (Exception, SystemExit) as error:
        outcome = f"{type(error).__name__}: {error}"
    sys.setprofile(None)
    outcomes[case] = outcome, call_count
print(json.dumps(outcomes))
"""
CASES = {
    "characters": "ols('y ~ x' + ' ' * 10**7, data)",
    "operators": "ols('y ~ x' + '+x' * 40_000, data)",
    "long sum": "ols('y ~ ' + ' + '.join(names), wide)",
    "dot": "ols('y ~ .', wide)",
    "dot squared": "ols('y ~ .**2', wide.iloc[:, :4000])",
    "many dots": "ols('y ~ .' + '+.' * 4000, wide.iloc[:, :4000])",
    "power": "ols(f'y ~ {twelve_terms}**1000000000', wide)",
    "products of products": "ols('y ~ ' + ':'.join([f'({twelve_terms}**4)'] * 3), wide)",
    "repeated products": "ols('y ~ ' + '+'.join([f'{twelve_terms}**5'] * 500), wide)",
    "long product": "ols('y ~ ' + '*'.join(names[:60]), wide)",
    "long nesting": "ols('y ~ ' + '/'.join(names[:60]), wide)",
    "brackets": "ols('y ~ ' + '(' * 20_000 + 'x' + ')' * 20_000, data)",
    "calls": "ols('y ~ ' + 'I(' * 500 + 'x' + ')' * 500, data)",
    "long expression": "ols('y ~ I(x' + '+x' * 5000 + ')', data)",
    "spline df": "ols('y ~ bs(x, df=10**9)', data)",
    "spline degree": "ols('y ~ bs(x, degree=10**5)', data)",
    "spline knots": "ols('y ~ cr(x, knots=range(10**9))', data)",
    "polynomial": "ols('y ~ poly(x, 10**6)', data)",
    "levels": "ols('y ~ C(id)', pd.DataFrame({'id': range(1_000_001), 'y': 0.0}))",
    "one-hot slopes": "ols('y ~ C(many):x', data).fit(None)",
    "kept slopes": "ols('y ~ C(many):x + C(a)', data, keep='many').fit()",
    "one-hot cells": "ols('y ~ C(a)*C(b)*C(c)', data).fit(None)",
    "Grasp cells": "ols('y ~ C(a)*C(b)*C(c)', data).fit(100, 'grasp')",
    "Binarize cells": "ols('y ~ C(a)*C(b)*C(c)', data).fit(100, 'binarize')",
    "Fuse cells": "ols('y ~ C(a)*C(b)*C(c)', data).fit(100, 'fuse')",
    "shrunk levels": "ols('y ~ C(many)', data[:32_000]).fit(None, shrink=True)",
    "search columns": "ols('y ~ .', pd.DataFrame(rng.integers(16, size=(400, 500)))"
    ".add_prefix('f').astype('category').assign(y=data.y)).fit()",
    "model matrix": "catglm.FormulaTransformer('y ~ C(many)', n_groups=None)"
    ".fit(data).model_matrix(data)",
    "enumerated splits": "catglm.split_table(data.b % 3, data.a % 40, 'gini')",
    "lags": "ols('y ~ x', data).fit(cov_type='HAC', cov_kwds={'maxlags': 10**9})",
    "lags past the rows": "ols('y ~ x', small).fit(cov_type='HAC', cov_kwds={'maxlags': 500})",
    "Grasp restarts": "ols('y ~ C(a)', small).fit(2, catglm.Grasp(restarts=10**10))",
    "Binarize restarts": "ols('y ~ C(a)', small).fit(2, catglm.Binarize(restarts=10**10))",
    "folds": "ols('y ~ C(a)', small).fit(2, catglm.Fuse('cv', folds=10**10))",
    "bootstrap draws": "ols('y ~ C(a)', small).fit().stability(10**10)",
    "frequency weights": "ols('y ~ C(a)', small, freq_weights=np.full(500, 1e19))",
    "magnitude": "ols('y ~ I(x * 1e200)', small)",
}


@pytest.fixture(scope="module")
def outcomes():
    # Every idle thread reserves address space, which the cap would count.
    thread_limits = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    env = {**os.environ, **thread_limits, "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", RUNNER_SOURCE, str(MAX_CALL_COUNT)]
    process = subprocess.run(
        command, input=json.dumps(CASES), capture_output=True, text=True, env=env, timeout=300
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("case", CASES)
def test_input_is_refused_before_expensive_work(outcomes, case):
    outcome, call_count = outcomes[case]
    assert outcome.startswith("LimitError")
    assert call_count <= MAX_CALL_COUNT


def test_large_realistic_formulas_are_accepted():
    names = [f"v{i}" for i in range(2000)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 2001)), columns=["y", *names])
    assert len(catglm.ols("y ~ " + " + ".join(names), data).frame.spec.terms) == 2001
    assert len(catglm.ols("y ~ .**2", data.iloc[:, :86]).frame.spec.terms) == 1 + 85 + 85 * 42
    assert len(catglm.ols("y ~ (v0 + v1 + v2)**99", data).frame.spec.terms) == 8
