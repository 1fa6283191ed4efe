"""From users' arrays, frames and formulas to clean float arrays, or to an error that says why not.

Every model takes its data through `observations.from_arrays` or `formula.from_formula`.
"""
