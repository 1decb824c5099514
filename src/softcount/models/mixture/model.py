"""A component model whose rows, or groups of rows, are independent."""

from softcount.data.encoded import EncodedData
from softcount.latent.base import IndependentForm, LogitMixtureForm
from softcount.models.components.model import ComponentModel


class MixtureModel(ComponentModel[IndependentForm | LogitMixtureForm]):
    """A finite mixture. The parameters are those of `ComponentModel`."""

    supports_stacking = property(ComponentModel.has_stackable_parts)

    def prepare_training_data(self, data: EncodedData) -> EncodedData:
        return data if data.lengths is not None else data.deduplicate_rows()
