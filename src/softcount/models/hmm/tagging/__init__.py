"""Hidden Markov models of text: tag dictionaries, word clusters and partial supervision."""
