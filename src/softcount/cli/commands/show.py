"""`softcount show`."""

import softcount as sc
from softcount.cli.options import Json, ModelFile
from softcount.cli.output import print_model


def show_model(model_file: ModelFile, json: Json = False) -> None:
    """Print the summary of a saved model."""
    print_model(sc.load(model_file), json)
