"""A regular package, so that one of the same name in the environment cannot shadow it."""
