"""The semantics of Python code in a formula, applied to one operation at a time.

Types (`operands`): a value is what pandas gives with exact integers, booleans that count as 0 and
1, and float32 read as the decimal that it prints as. New rows take the fitted types.

Missing values (`probes`): a result is missing where an operand is, unless the operation tests for
missing values or fills them. ``&``, ``|`` and ``np.where`` follow three-valued logic.

Other rows (`probes`, `state`): what an operation learns from other rows is learned once, in the
fit. A lag reads the rows that it is given. Any other dependence refuses new rows.

`interpreter` applies these rules. `version_1` evaluates expressions from files that predate them.
"""
