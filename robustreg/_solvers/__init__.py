"""Numerical work: arrays in, frozen records out. No pandas, formulas or warnings.

A batch of problems (bootstrap replicates, folds) adds a last axis to every array, so one piece of
code serves one problem or many. Floats arrays are Fortran-ordered: a problem's rows are adjacent.
"""
