from mmdata.config.building import build_transform
from mmdata.config.config import load_config
from mmdata.ranks import Ranks
from mmdata.training.arguments import training_arguments
from mmdata.training.assembly import build_model
from mmdata.training.data.training_data import TrainingData


def training_data(config_file, *overrides):
    """The config's prepared data, and its transform."""
    config = load_config(config_file, overrides)
    transform = build_transform(config)
    data = TrainingData(config, transform, training_arguments(config.training), Ranks())
    data.prepare()
    return data, transform


def model_of(config_file, overrides, transform, dataset):
    config = load_config(config_file, overrides)
    return build_model(config, training_arguments(config.training), transform, dataset).eval()
