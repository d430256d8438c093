"""Adding a run's preprocessing to a dataset section that the user names after training."""

import logging
import warnings
from typing import Any

from mmdata.config.component_names import resolve
from mmdata.config.components import COMPONENT
from mmdata.config.parameters import keywords
from mmdata.runs.run_folder import SavedRun

logger = logging.getLogger(__name__)


def as_trained(section: dict[str, Any], run: SavedRun) -> dict[str, Any]:
    """Add the run's system prompt and mesh transform to a builder of ours, unless the section has the key."""
    recorded, name = run.preprocessing, str(section[COMPONENT])
    # Asking what another builder takes would import it, before it is known to be trusted.
    is_ours = name.removeprefix("mmdata.").isidentifier()
    takes = keywords(resolve(name)) if is_ours else {}
    wanted = {"new_system_prompt": recorded.system_prompt, "mesh_transform": recorded.mesh_transform}
    added = {key: value for key, value in wanted.items() if value and key in takes and key not in section}
    if added:
        logger.info("The rows get the run's %s", " and ".join(added))
    if not recorded.mesh_transform_known and "mesh_transform" not in section:
        warnings.warn("the run could not record its mesh transform: if it had one, pass it", stacklevel=1)
    return section | added
