import subprocess
import sys

import mmdata


def test_import_and_command_line_load_no_heavy_library():
    code = (
        "import sys, mmdata, mmdata.transforms, mmdata.cli.main;"
        "print(sorted({'torch', 'numpy', 'numba', 'transformers', 'datasets', 'PIL'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_public_name_loads_and_has_a_docstring():
    assert {"multimodal_instruct_dataset", "Mesh", "prepare"} <= set(mmdata.__all__)
    for package in (mmdata, mmdata.transforms):
        assert [name for name in package.__all__ if not getattr(package, name).__doc__] == []
