"""One module or folder for each estimator, with its results."""
