"""A builder: inspection reports, each with a 3D scan of the part."""

from pathlib import Path

from mmdata import SFTDataset
from transforms.inspection_messages import InspectionToMessages


def inspection_dataset(model_transform, *, source, scan_dir=".", **options):
    """`options` are those that every builder takes: `mesh_transform`, `split`, `on_error` and so on."""
    to_messages = InspectionToMessages(Path(scan_dir))
    return SFTDataset(
        source=source, message_transform=to_messages, model_transform=model_transform, **options
    )
