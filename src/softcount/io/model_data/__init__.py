"""Read the input of an estimator from files, and write its results."""
