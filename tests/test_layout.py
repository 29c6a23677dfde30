import ast
from importlib.util import resolve_name

import pytest

from .helpers import ROOT

LAYERS = [
    *("cli", "api", "model_zoo", "engine", "inference", "deploy", "config", "checkpoint"),
    "evaluation visualization solver",
    *("data", "modeling", "io"),
    "structures ops",
    "utils migrations errors",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
PACKAGE = ROOT / "dome_detr_d2"


def imports(file):
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", sorted({path.stem for path in PACKAGE.iterdir() if not path.name.startswith("_")}))
def test_imports_run_down_the_layout(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    ours = [(file, name.split(".")[1]) for file in files for name in imports(file) if name.startswith("dome_detr_d2.")]
    assert [(file.name, used) for file, used in ours if used != "__version__" and DEPTH[used] < DEPTH[layer]] == []
