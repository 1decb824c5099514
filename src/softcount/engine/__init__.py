"""The EM loop and the search for the best optimum, independent of any model."""
