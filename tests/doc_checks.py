"""Makes sure that the manual's examples check something. docs/development.md has the rules."""

import ast
import builtins
import re
from itertools import pairwise

_PASSED = "__passed__"


class VacuousExample(Exception):
    """An example that could pass whatever mmdata does."""


def check_page(blocks):
    """Refuse a page that leaves a result unchecked, or whose asserts cannot fail."""
    constants = set(dir(builtins))
    for block, following in pairwise([*blocks, None]):
        if block.kind == "python":
            tree = _parse(block)
            _check_asserts(tree, constants)
            if not _asserts(tree) and not _is_setup(block, blocks):
                raise VacuousExample(f"line {block.line}: the block asserts nothing")
        elif block.runs_commands and not (following and _checks_a_result(following)):
            raise VacuousExample(f"line {block.line}: show what the commands print, or assert on their files")


def run_python(block, filename, names):
    """Run a block, and refuse it if one of its asserts was never reached, or failed and was caught."""
    tree, passed = _parse(block), set()
    lines = {node.lineno for node in _asserts(tree)}
    names[_PASSED] = passed.add
    tree = ast.fix_missing_locations(_RecordPasses().visit(tree))
    exec(compile(tree, filename, "exec", optimize=0), names)
    if missed := lines - passed:
        raise VacuousExample(f"line {min(missed)}: the assert never passed")


def check_output(expected, printed):
    """The expected lines must be whole lines of the output, in order. `...` matches any part of a line."""
    remaining = (" ".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, expected.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        assert any(re.fullmatch(pattern, each) for each in remaining), f"{line!r} is not in:\n{printed}"


def _parse(block):
    return ast.parse("\n" * block.line + block.text)


def _asserts(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]


def _is_setup(block, blocks):
    """Whether the block only makes input, without mmdata, for an example that runs later."""
    later = [each for each in blocks if each.line > block.line]
    return not re.search(r"\b(from|import) mmdata\b", block.text) and any(
        each.kind == "python" or each.runs_commands for each in later
    )


def _checks_a_result(block):
    if block.kind == "output":
        return bool(re.search(r"\w", block.text))
    return block.kind == "python" and bool(_asserts(_parse(block)))


def _check_asserts(tree, constants):
    """`constants` holds the names whose values the page itself spelled out. It is updated in place."""
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and all(isinstance(t, ast.Name) for t in statement.targets):
            names = {target.id for target in statement.targets}
            if _is_constant(statement.value, constants):
                constants |= names
            else:
                constants -= names
        elif not isinstance(statement, ast.Assert):
            # Any other statement may rebind or edit the names that it mentions.
            constants -= _names(statement) - set(dir(builtins))
        for node in _asserts(statement):
            if not _compares_a_computed_value(node.test, constants):
                raise VacuousExample(f"line {node.lineno}: compare a computed value with ==")


def _compares_a_computed_value(test, constants):
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return all(_compares_a_computed_value(part, constants) for part in test.values)
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)):
        return False
    sides = test.left, test.comparators[0]
    if ast.dump(sides[0]) == ast.dump(sides[1]):
        return False
    # `bool(x) == True` is no more exact than `assert x`.
    if any(isinstance(side, ast.Constant) and isinstance(side.value, bool) for side in sides):
        return False
    return not all(_is_constant(side, constants) for side in sides)


def _is_constant(expression, constants):
    return _names(expression, ast.Load) - _names(expression, ast.Store) <= constants


def _names(tree, context=ast.expr_context):
    return {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)
    }


class _RecordPasses(ast.NodeTransformer):
    def visit_Assert(self, node):
        return [node, ast.parse(f"{_PASSED}({node.lineno})").body[0]]
