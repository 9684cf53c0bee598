"""The same pictures, stored in every way."""

import gzip
import hashlib
import http.server
import io
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

import ptq
from ptq.data import ImageSet, download, load_images

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
GREY, LABELS = COLOUR[..., 0], np.arange(20, dtype=np.uint8) % 10


def digest(images):
    return ImageSet(images, LABELS).digest


def cifar_batches():
    records = np.column_stack([LABELS, COLOUR.transpose(0, 3, 1, 2).reshape(20, -1)])
    return {
        f"data_batch_{n + 1}.bin": part.tobytes() for n, part in enumerate(np.split(records, 2))
    }


def cifar_archive():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in (cifar_batches() | {"test_batch.bin": bytes(3073)}).items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def npz(**arrays):
    np.savez(data := io.BytesIO(), **arrays)
    return data.getvalue()


def png(image):
    Image.fromarray(image).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def folders(images):
    return {
        f"{LABELS[n]}/{99 - n}.{'PNG' if n % 3 else 'png'}": png(x) for n, x in enumerate(images)
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / next(iter(files)) if len(files) == 1 else folder


STRAYS = dict.fromkeys(["README.txt", ".DS_Store", "0/Thumbs.db", "0/._1.png", "notes/a.txt"], b"?")
IDX = {"train-images-idx3-ubyte": idx(GREY), "train-labels-idx1-ubyte": idx(LABELS)}
ZIPPED = {f"{name}.gz".upper(): gzip.compress(content) for name, content in IDX.items()}
SAME = {
    "CIFAR archive": (COLOUR, {"cifar-10-binary.TAR.GZ": cifar_archive()}),
    "CIFAR folder": (COLOUR, {k.upper(): v for k, v in cifar_batches().items()} | STRAYS),
    "IDX": (GREY, IDX | STRAYS | {"t10k-images-idx3-ubyte": b""}),
    "IDX gzipped": (GREY, ZIPPED),
    "npz from 0 to 1": (COLOUR, {"a.NPZ": npz(X=COLOUR / 255, y=LABELS[:, None])}),
    "npz in half precision": (GREY, {"a.npz": npz(a=LABELS * 1.0, b=np.float16(GREY / 255))}),
    "npz channels first": (COLOUR, {"a.npz": npz(x=COLOUR.transpose(0, 3, 1, 2) * 1.0, y=LABELS)}),
    "npz with a test set": (GREY, {"a.npz": npz(x_train=GREY[:, None], y_train=LABELS, x_test=0)}),
    "grey as colour": (GREY, {"a.npz": npz(x=np.stack([GREY] * 3, -1)[::-1], y=LABELS[::-1])}),
    "class folders": (COLOUR, folders(COLOUR) | STRAYS),
    "grey class folders": (GREY, folders(GREY)),
    "16-bit class folders": (GREY, folders(GREY.astype(np.uint16) * 257)),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_set(form, tmp_path):
    images, files = SAME[form]
    data = load_images(write(tmp_path, files))
    assert data.digest == digest(images) != digest(images[::-1])
    assert {x.tobytes() for x in data.pools(2)[1]} == {images[2].tobytes(), images[12].tobytes()}


BAD = {
    "data_batch_2.bin is cut short": cifar_batches() | {"data_batch_2.bin": bytes(3073)},
    "a.tar.gz: it is cut short": {"a.tar.gz": cifar_archive()[:-4]},
    "ubyte is cut short: 20,495": IDX | {"train-images-idx3-ubyte": idx(GREY)[:-1]},
    "GZ is cut short": {name: content[:-9] for name, content in ZIPPED.items()},
    "needs its labels": {"train-images-idx3-ubyte": idx(GREY)},
    "name the one": {"a-images-idx3-ubyte": b"", "b-images-idx3-ubyte": b""},
    "a.npz: it is cut short": {"a.npz": npz(x=GREY, y=LABELS)[:-30]},
    "not a plain array": {"a.npz": npz(x=GREY, y=np.array([print] * 20))},
    "name two of them": {"a.npz": npz(a=GREY, b=GREY, c=LABELS)},
    "first or last": {"a.npz": npz(x=np.ones((20, 3, 5, 3)), y=LABELS)},
    "out of 1 or out of 255": {"a.npz": npz(x=GREY / 100, y=LABELS)},
    "run from -0.5 to 0.5": {"a.npz": npz(x=GREY / 255 - 0.5, y=LABELS)},
    "run from nan": {"a.npz": npz(x=GREY * np.nan, y=LABELS)},
    r"got uint8\[20, 1024\]": {"a.npz": npz(x=GREY.reshape(20, -1), y=LABELS)},
    "20 images, but the labels": {"a.npz": npz(x=GREY, y=LABELS[1:])},
    "pickled release": {"data_batch_1": b"", "data_batch_2": b""},
    "cannot read the picture .*x.png": folders(GREY) | {"3/x.png": png(GREY[0])[:200]},
    "is 32x32, but .*x.png is 32x8": folders(GREY) | {"3/x.png": png(GREY[0, :8])},
    "which are not classes": {"train/a/1.png": png(GREY[0]), "test/a/1.png": png(GREY[0])},
    "holds no CIFAR": STRAYS,
    "is not CIFAR-10's": {"a.csv": b""},
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_data_is_refused_by_its_cause(cause, tmp_path):
    with pytest.raises(ptq.ConfigError, match=cause):
        load_images(write(tmp_path, BAD[cause]))


def test_classes_sort_by_value_and_need_enough_images():
    data = ImageSet(GREY, [str(5 * label) for label in LABELS])
    assert data.classes[:3] == ("0", "5", "10")
    for options, cause in (((3,), "'0' has 2 images, too few"), ((1, ["7"]), "no class '7'")):
        with pytest.raises(ptq.ConfigError, match=cause):
            data.pools(*options)
    with pytest.raises(ptq.ConfigError, match="has 4 classes, and 5 are needed"):
        ImageSet(GREY, LABELS % 4).pools(1)


def test_cifar_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    archive, replies = cifar_archive(), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = replies.pop() if replies else b""
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_URL", url := f"http://127.0.0.1:{server.server_port}/a")
    monkeypatch.setattr(download, "_SHA256", hashlib.sha256(archive).hexdigest())
    place = tmp_path / "ptq/data/cifar-10-binary.tar.gz"
    try:
        with pytest.raises(ptq.ConfigError, match=f"fetch {url} and save it as {place}"):
            load_images()
        replies += [archive, archive[:-1]]
        with pytest.raises(ptq.ConfigError, match="wrong checksum"):
            load_images()
        assert load_images().digest == load_images().digest == digest(COLOUR)
    finally:
        server.shutdown()
        server.server_close()
    place.write_bytes(archive + b"!")
    with pytest.raises(ptq.ConfigError, match="wrong checksum: delete it"):
        load_images()
