"""The small files beside a model that say what it takes and what its classes are called."""

from pathlib import Path

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.files import has_file, opened

OURS = "fluidjax-model.json"
# Of several, the first counts.
CONFIGS = (OURS, "infer_cfg.yml", "inference.yml", "deploy.yaml", "inference_cls.yaml")
LABELS = ("label_list.txt", "labels.txt")
SERVING = "serving_server_conf.prototxt"


def read_companions(program: Path) -> dict[str, bytes]:
    """By name. One that is too large, unreadable or a link to elsewhere is no companion."""
    homes, found = {program.parent.resolve(), program.resolve().parent}, {}
    for name in (*CONFIGS, *LABELS, SERVING):
        path = program.parent / name
        if has_file(program.parent, name) and path.resolve().parent in homes:
            try:
                found[name] = read_small(path)
            except FormatError:
                continue
    return found


def read_small(path: Path) -> bytes:
    with opened(path) as file:
        data = file.read(limits.COMPANION_BYTES + 1)
    if len(data) > limits.COMPANION_BYTES:
        raise FormatError(f"{path} is larger than {limits.COMPANION_BYTES:,} bytes")
    return data
