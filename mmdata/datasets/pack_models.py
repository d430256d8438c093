"""The released name of the list of models that take packs."""

from mmdata.families.packs import TEXT_MODELS as TEXT_MODELS
