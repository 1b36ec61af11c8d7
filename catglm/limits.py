"""The input size limits. Each is checked before the memory that it guards is allocated."""

FORMULA_CHARACTERS = 100_000
FORMULA_OPERATORS = 10_000
FORMULA_TERMS = 5_000
# Pairs of terms that a formula's expansion may multiply, duplicates included.
FORMULA_PRODUCTS = 1_000_000
# Nesting depth of brackets.
FORMULA_DEPTH = 50
INTERACTION_ORDER = 8
# The df, the degree and the knots of a spline or polynomial.
BASIS_COLUMNS = 200
LEVELS = 1_000_000
# Candidate intervals of bins(), and its special codes.
BINS = 1_000
# Pairs of levels of one factor that `apart` separates.
APART_PAIRS = 10_000
# Coefficients of a model whose covariance matrix is formed, interaction cells included.
COEFFICIENTS = 10_000
# Coefficients of the one-hot model of a search or of shrinkage, which holds about nine matrices.
SEARCH_COEFFICIENTS = 7_000
# Fixed effects times the columns of a model with dummies.
ABSORBED_CELLS = 60_000_000
# Fixed effects outside the largest absorbed factor, up to which leverages are exact.
LEVERAGE_LEVELS = 3_000
# Levels of a factor whose 2**(K-1) - 1 splits are enumerated.
ENUMERATED_LEVELS = 16
# Rows times columns of the dense design that CR2 and CR3 form.
CLUSTER_ENTRIES = 50_000_000
HAC_LAGS = 10_000
# Restarts of a search, and bootstrap draws.
RESTARTS = 100_000
FOLDS = 1_000
# The total of the frequency weights, below the 2**53 that float64 represents exactly.
OBSERVATIONS = 10**15
# The largest absolute value of a numeric column lies between this and its inverse.
MAGNITUDE = 1e30
