"""Small files that ask for a great deal."""

import gzip
import io
import pickle
import re
import struct
import sys
import tarfile
import zipfile

import numpy as np
import pytest

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.arrays import read_arrays
from fluidjax.formats.framework_pb2 import ProgramDesc, TensorDesc
from fluidjax.formats.models import read_model
from fluidjax.formats.states import read_state_file
from tests.formats.support import FIXTURES, files_of, run_script, tar_of, zip_of

TERA = 2**40
MODEL = files_of(FIXTURES / "combined")


def tensor_header(*dims):
    desc = TensorDesc(data_type=5, dims=dims).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc


def tar_header(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("big")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def zip_claiming(size):
    data = bytearray(zip_of({"big": bytes(1000)}))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, size)
    return bytes(data)


def npy_header(*shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def doubling(depth):
    """Lists that hold the one below twice: 2**depth entries in a few bytes."""
    value = [1]
    for _ in range(depth):
        value = [value, value]
    return pickle.dumps(value, 2)


def reused_bytes():
    """Many arrays, each of which would be a copy of the same bytes."""
    reduced = np.zeros(2**16, ">f4").__reduce__()
    copy = type("Copy", (), {"__reduce__": lambda self: reduced})
    return pickle.dumps([copy() for _ in range(2000)], 4)


ZEROS = gzip.compress(bytes(2**20))
ENDLESS = ProgramDesc()
ENDLESS.blocks.add(idx=0, parent_idx=-1).ops.add(type="while").attrs.add(type=8, block_idx=0)

CASES = {
    "tensor.pdparams": (tensor_header(TERA), "is truncated"),
    "empty tensor.pdparams": (tensor_header(0, 2**62, 2**62), "claims the shape"),
    "rank.pdparams": (tensor_header(*[1] * 100), "claims the shape"),
    "lod.pdparams": (struct.pack("<IQQ", 0, 1, TERA), "is truncated"),
    "levels.pdparams": (struct.pack("<IQ", 0, 2**31), "LoD levels"),
    "bytes.pdparams": (b"\x80\4\x8e" + struct.pack("<Q", TERA), "is truncated"),
    "text.pdparams": (b"\x80\4\x8d" + struct.pack("<Q", TERA), "is truncated"),
    "memo.pdparams": (b"\x80\2}r\xff\xff\xff\x7f", "is truncated"),
    "deep key.pdparams": (b"\x80\2})" + b"\x85" * 100_000 + b"Ns.", "tuple in place of"),
    "deep value.pdparams": (b"\x80\2)" + b"\x85" * 100_000 + b".", "nests more than 32"),
    "own member.pdparams": (b"\x80\2]q\0h\0a.", "nests more than 32"),
    "doubling.pdparams": (doubling(30), "too many entries"),
    "reused.pdparams": (reused_bytes(), "expands to many times"),
    "allocation.pdparams": (b"\x80\2cnumpy\nndarray\nJ\xff\xff\xff\x7f\x85R.", "calls numpy"),
    "array.npy": (npy_header(TERA), "damaged or cut short"),
    "arrays.npz": (zip_of({"w.npy": npy_header(TERA)}), "damaged or cut short"),
    "claim.npz": (zip_claiming(2**31), "claims to expand"),
    "bzip2.npz": (zip_of({"w.npy": npy_header(0)}, zipfile.ZIP_BZIP2), "other than deflate"),
    "header.safetensors": (struct.pack("<Q", TERA) + b"{}", "cannot read"),
    "own block.pdmodel": (ENDLESS.SerializeToString(), "block 0 contains itself"),
    "member.tgz": (gzip.compress(tar_header(TERA)) + ZEROS, "expands to over"),
    "long name.tgz": (gzip.compress(tar_header(TERA, b"L")) + ZEROS, "a header claims"),
    "trailer.tgz": (gzip.compress(tar_of(MODEL)) + 300 * ZEROS, "expands to over"),
    "claim.zip": (zip_claiming(2**31), "expands to over"),
    "understated.zip": (zip_claiming(10), "cannot unpack"),
    "nested.zip": (zip_of({"inner.zip": zip_of(MODEL)}), "no program.* only inner.zip"),
    "deep.zip": (zip_of({"a/" * 1000 + "b": b""}), "too long or too deep"),
    "parent.zip": (zip_of({**MODEL, "..\\out": b""}), "does not name a file inside"),
    "climb.tar": (tar_of({**MODEL, "a/../../out": b""}), "does not name a file inside"),
    "symlink.tar": (tar_of({"w": (tarfile.SYMTYPE, "../out")}), "does not name a file inside"),
    "hard link.tar": (tar_of({"w": (tarfile.LNKTYPE, "../out")}), "does not name a file inside"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_each_is_refused_within_the_caps(tmp_path):
    for name, (data, _) in CASES.items():
        (tmp_path / name).write_bytes(data)
    refusals = run_script("capped", tmp_path)
    for name, (_, cause) in CASES.items():
        assert name in refusals[name] and re.search(cause, refusals[name]), refusals[name]


def test_the_most_that_numpy_can_compress_is_read(tmp_path):
    np.savez_compressed(tmp_path / "mask.npz", mask=np.zeros(2**26, bool))
    assert (tmp_path / "mask.npz").stat().st_size < 2**26 / 1000
    assert read_arrays(tmp_path / "mask.npz")["mask"].shape == (2**26,)


def test_an_absolute_member_is_not_written(tmp_path):
    (tmp_path / "m.tar").write_bytes(tar_of({**MODEL, str(tmp_path / "out"): b"x"}))
    with pytest.raises(FormatError, match="does not name a file inside"):
        read_model(tmp_path / "m.tar")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_members_are_counted(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 3)
    (tmp_path / "many").write_bytes(pack(dict.fromkeys("abcd", b"")))
    with pytest.raises(FormatError, match="over 3 members"):
        read_model(tmp_path / "many")


def test_opcodes_are_counted(monkeypatch):
    monkeypatch.setattr(limits, "PICKLE_OPCODES", 10)
    with pytest.raises(FormatError, match="over 10 opcodes"):
        read_state_file(FIXTURES / "pickles/state.pdparams")
