import gzip
import hashlib
import io
import pickle
import struct
import sys
import tarfile
import urllib.error
import urllib.request
import zipfile

import numpy as np
import pytest
import scipy.io

from fluidjax import FluidError
from fluidjax.fluid.toplevel import dataset

download = dataset.common.download


@pytest.fixture(autouse=True)
def put(tmp_path, monkeypatch):
    """Puts a file into an empty cache, as if published. Nothing can be downloaded."""

    def offline(url, timeout):
        raise urllib.error.URLError("offline")

    def put(name, data):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
        monkeypatch.setattr(dataset.common, "download", lambda url, to, _: download(url, to, ""))

    monkeypatch.setattr(dataset.common, "DATA_HOME", str(tmp_path))
    monkeypatch.setattr(urllib.request, "urlopen", offline)
    return put


def archive(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def test_downloading(tmp_path, monkeypatch):
    with pytest.raises(FluidError, match="offline") as caught:
        dataset.uci_housing.train()
    assert str(tmp_path / "uci_housing" / "housing.data") in str(caught.value)
    monkeypatch.setattr(urllib.request, "urlopen", lambda url, timeout: io.BytesIO(b"data"))
    with pytest.raises(FluidError, match="checksum"):
        dataset.uci_housing.train()
    assert not list(tmp_path.iterdir())
    dataset.common.download("mock://sets/a.txt", "mine", hashlib.md5(b"data").hexdigest())
    assert (tmp_path / "mine" / "a.txt").read_bytes() == b"data"


def test_a_cut_file_is_fetched_again_or_refused(tmp_path, put, monkeypatch):
    put("mine/a.txt", b"da")
    arguments = "mock://sets/a.txt", "mine", hashlib.md5(b"data").hexdigest()
    with pytest.raises(FluidError, match=r"a\.txt has another checksum.*offline"):
        download(*arguments)
    assert (tmp_path / "mine/a.txt").read_bytes() == b"da"
    monkeypatch.setattr(urllib.request, "urlopen", lambda url, timeout: io.BytesIO(b"data"))
    download(*arguments)
    assert (tmp_path / "mine/a.txt").read_bytes() == b"data"


def test_mnist(put):
    images = gzip.compress(struct.pack(">4I", 2051, 2, 1, 2) + bytes([0, 255, 51, 0]))
    put("mnist/t10k-images-idx3-ubyte.gz", images)
    put("mnist/t10k-labels-idx1-ubyte.gz", gzip.compress(struct.pack(">2I2B", 2049, 2, 7, 3)))
    pixels, labels = zip(*dataset.mnist.test()(), strict=True)
    np.testing.assert_allclose(pixels, np.float32([[-1, 1], [-0.6, -1]]), 1e-6, strict=True)
    assert labels == (7, 3)
    put("mnist/t10k-images-idx3-ubyte.gz", images[:-9])
    with pytest.raises(FluidError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        list(dataset.mnist.test()())


def test_cifar(put):
    def batch(key, label):
        return pickle.dumps({b"data": np.full((1, 3072), 51, np.uint8), key: [label]}, 2)

    names = ["data_batch_2", "test_batch", "data_batch_1"]
    files = {f"cifar-10-batches-py/{name}": batch(b"labels", i) for i, name in enumerate(names)}
    put("cifar/cifar-10-python.tar.gz", archive(files))
    put("cifar/cifar-100-python.tar.gz", archive({"cifar-100/test": batch(b"fine_labels", 99)}))
    assert [label for _, label in dataset.cifar.train10()()] == [0, 2]
    assert [y for _, (_, y) in zip(range(3), dataset.cifar.test10(True)(), strict=False)] == [1] * 3
    ((image, label),) = dataset.cifar.test100()()
    assert label == 99 and image.tolist() == [np.float32(0.2)] * 3072


def test_housing(put):
    put("uci_housing/housing.data", b"\r\n".join(b" %d" % row * 14 for row in range(5)))
    train, test = dataset.uci_housing.train(), dataset.uci_housing.test()
    assert [(x[12], y[0]) for x, y in train()] == [(-0.5, 0), (-0.25, 1), (0, 2), (0.25, 3)]
    assert [(x.tolist(), y.tolist()) for x, y in test()] == [([0.5] * 13, [4])]


def test_imdb(put):
    reviews = {
        "train/neg/1": b"Bad, bad film.\n",
        "train/pos/1": b"A good film!",
        "test/pos/1": b"a",
    }
    files = {f"aclImdb/{name}.txt": text for name, text in reviews.items()}
    put("imdb/imdb%2FaclImdb_v1.tar.gz", archive(files))
    ids = dataset.imdb.build_dict("aclImdb/train", 1)
    assert ids == {b"bad": 0, b"film": 1, "<unk>": 2}
    assert list(dataset.imdb.train(ids)()) == [([2, 2, 1], 0), ([0, 0, 1], 1)]


def test_imikolov(put):
    texts = {"train": b" a b a \n a a c a\n", "valid": b" b \n"}
    files = {f"./simple-examples/data/ptb.{name}.txt": text for name, text in texts.items()}
    put("imikolov/imikolov%2Fsimple-examples.tgz", archive(files))
    ptb = dataset.imikolov
    assert (ids := ptb.build_dict(1)) == {b"a": 0, "<e>": 1, "<s>": 2, b"b": 3, "<unk>": 4}
    assert list(ptb.test(ids, 2)()) == [(2, 3), (3, 1)]
    assert list(ptb.train(ids, 4, ptb.DataType.SEQ)()) == [([2, 0, 3, 0], [0, 3, 0, 1])]


def test_flowers(put, tmp_path):
    put("flowers/102flowers.tgz", archive({f"jpg/image_0000{i}.jpg": b"x" * i for i in (1, 2, 3)}))
    scipy.io.savemat(tmp_path / "flowers/imagelabels.mat", {"labels": [[5, 6, 102]]})
    scipy.io.savemat(tmp_path / "flowers/setid.mat", {"tstid": [[1, 3]], "trnid": [[2]]})
    assert list(dataset.flowers.train(tuple)()) == [(b"x", 4), (b"xxx", 101)]
    assert list(dataset.flowers.test(tuple, use_xmap=False)()) == [(b"xx", 5)]


def test_flowers_says_what_to_install(put, monkeypatch):
    for name in ("102flowers.tgz", "imagelabels.mat", "setid.mat"):
        put(f"flowers/{name}", b"x")
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(FluidError, match=r"imagelabels\.mat needs scipy"):
        dataset.flowers.train()


def test_movielens(put, request):
    tables = {
        "movies": "1::Léon the Pro (1994)::Crime|Action\n7::The End (1978)::Action\n",
        "users": "3::F::25::12::02460\n",
        "ratings": "3::1::5::0\n3::7::1::0\n",
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
        for name, text in tables.items():
            zipped.writestr(f"ml-1m/{name}.dat", text.encode("latin-1"))
    put("movielens/movielens%2Fml-1m.zip", buffer.getvalue())
    films = dataset.movielens
    for table in (
        films.movie_info,
        films.user_info,
        films.movie_categories,
        films.get_movie_title_dict,
    ):
        request.addfinalizer(table.cache_clear)
    assert (films.max_movie_id(), films.max_user_id(), films.max_job_id()) == (7, 3, 12)
    assert films.get_movie_title_dict() == {"end": 0, "léon": 1, "pro": 2, "the": 3}
    # The seed 0 draws 0.55 and 0.72.
    assert list(films.test(test_ratio=0.6)()) == [[3, 1, 2, 12, 1, [1, 0], [1, 3, 2], [5.0]]]
    assert list(films.train(test_ratio=0.6)()) == [[3, 1, 2, 12, 7, [0], [3, 0], [-3.0]]]


def test_conll05(put):
    texts = {"words": "we\nall\nran\nhome\n\n", "props": "- (A0*\n- *)\nrun (V*)\n- *\n\n"}
    folder = "conll05st-release/test.wsj"
    files = {f"{folder}/{k}/test.wsj.{k}.gz": gzip.compress(x.encode()) for k, x in texts.items()}
    put("conll05st/conll05st-tests.tar.gz", archive(files))
    put("conll05st/conll05st%2FwordDict.txt", b"<unk>\nwe\nran\neos\nhome\n")
    put("conll05st/conll05st%2FverbDict.txt", b"go\nrun\n")
    put("conll05st/conll05st%2FtargetDict.txt", b"B-V\nB-A0\nI-A0\nO\n")
    ((words, *around, verb, marks, labels),) = dataset.conll05.test()()
    assert (words, verb, marks, labels) == ([1, 0, 2, 4], [1] * 4, [1] * 4, [0, 1, 2, 4])
    assert around == [[id] * 4 for id in (1, 0, 2, 4, 3)]


def test_translations(put):
    put("wmt16/wmt16.tar.gz", archive({"wmt16/train": "a b b\tü\nno tab\nc\tx ü\n".encode()}))
    assert list(dataset.wmt16.train(5, 9, "de")()) == [
        ([0, 3, 1], [0, 4, 3, 3], [4, 3, 3, 1]),
        ([0, 4, 3, 1], [0, 5], [5, 1]),
    ]
    assert dataset.wmt16.get_dict("en", 4, reverse=True)[3] == "b"
    marks, pairs = b"<s>\n<e>\n<unk>\n", b"a z\tb\n" + b"a " * 79 + b"\tb\n"
    files = {"x/trg.dict": marks + b"c\nb\n", "x/src.dict": marks + b"a\n", "x/test/test": pairs}
    put("wmt14/wmt14.tgz", archive(files))
    assert list(dataset.wmt14.test(9)()) == [([0, 3, 2, 1], [0, 4], [4, 1])]


def test_samples_are_split_into_files_and_shared_out(tmp_path):
    dataset.common.split(lambda: range(7), 2, str(tmp_path / "%d.part"))
    assert list(dataset.common.cluster_files_reader(f"{tmp_path}/*.part", 2, 1)()) == [2, 3, 6]


def test_pictures_are_cropped_and_centred(monkeypatch):
    monkeypatch.setattr(dataset.image, "resize_short", lambda im, size: im)
    picture = np.arange(24).reshape(3, 4, 2)
    found = dataset.image.simple_transform(picture, 3, 2, False, mean=[2, 3])
    assert found.dtype == "float32" and found.tolist() == [[[0, 2], [8, 10]]] * 2
