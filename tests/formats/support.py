"""Files that real Paddle wrote (see record.py beside them), and what they hold."""

import io
import json
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def ramp(shape, dtype="float32"):
    return (np.arange(int(np.prod(shape))) * 1.5).reshape(shape).astype(dtype)


WEIGHTS = {"Wz": ramp([4]), "layer/b": ramp([2]), "w10": ramp([4, 2]), "w2": ramp([3, 4])}
LINEAR = {"linear_0.b_0": ramp([2]), "linear_0.w_0": ramp([3, 2])}


def assert_holds(values, expected):
    assert sorted(values) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(values[name], array, err_msg=name, strict=True)


def files_of(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def tar_of(files, mode="w", format=tarfile.PAX_FORMAT):
    """A value is a file's bytes, or (type, target) for a link."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode, format=format) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return data.getvalue()


def run_script(name, *arguments):
    """Run a script of this folder in a process of its own, and parse the JSON that it prints."""
    command = [sys.executable, "-m", f"tests.formats.{name}", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=FIXTURES.parents[2], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
