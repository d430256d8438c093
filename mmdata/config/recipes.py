"""The configs that are installed with the package, and copying them into a user's project."""

import re
from pathlib import Path

from mmdata.atomic import write_atomically
from mmdata.errors import DataError, suggest
from mmdata.local_paths import refuse_url

ALL = "all"
# In a checkout, it holds links to the top-level folders. A wheel holds their files.
_EXAMPLES = Path(__file__).parents[1] / "examples"
_CODE_FILE = re.compile(r"\b(?:builders|transforms)/\w+\.py\b")


def recipe_summaries() -> dict[str, str]:
    """Return the first line of each recipe, by its name."""
    files = sorted((_EXAMPLES / "recipes").glob("*.yaml"))
    return {file.stem: file.read_text("utf-8").partition("\n")[0].removeprefix("# ") for file in files}


def copy_recipe(name: str, project: Path) -> dict[Path, bool]:
    """Copy a recipe, or all, with the Python files that its comments name. An existing file is left alone.

    Returns:
        Each file's place in the project, and whether it now equals the installed file.
    """
    refuse_url(project, "the folder for recipes")
    copies = {}
    for file in _files_of(name):
        target, content = project / file, (_EXAMPLES / file).read_bytes()
        if not (target.exists() or target.is_symlink()):
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, content)
        copies[target] = target.is_file() and target.read_bytes() == content
    return copies


def _files_of(name: str) -> list[str]:
    known, name = recipe_summaries(), name.removeprefix("recipes/").removesuffix(".yaml")
    if name not in (*known, ALL):
        raise DataError(f"there is no recipe {name!r}. {suggest(name, [*known, ALL])}")
    recipes = [f"recipes/{each}.yaml" for each in known if name in (each, ALL)]
    code = {file for each in recipes for file in _CODE_FILE.findall((_EXAMPLES / each).read_text("utf-8"))}
    return [*recipes, *sorted(code)]
