import pytest

from tests.mesh.slicing.support import ENGINES


@pytest.fixture(params=ENGINES, scope="session")
def engine(request):
    return ENGINES[request.param]
