"""What a saved run's mesh encoder reads."""

from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.requirements import mesh_inputs_of
from mmdata.errors import located
from mmdata.runs import trust
from mmdata.runs.run_folder import SavedRun


def saved_mesh_inputs(run: SavedRun, *, trust_code: bool) -> MeshInputs:
    """Return the encoder's inputs. Asking an encoder what it takes imports it, so it must be trusted."""
    if run.config.mesh_encoder is None or run.weights_info.field_width is None:
        return MeshInputs(run.config.mesh_fields, run.config.mesh_globals)
    if not trust_code:
        trust.refuse_code(run.config.mesh_encoder.component, trust.ENCODERS, run.folder)
    with located(file=run.folder):
        return mesh_inputs_of(run.config)
