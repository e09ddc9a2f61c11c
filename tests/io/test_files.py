import resource

import numpy as np
import pytest

from topofast import InputError
from topofast.io.files import write_arrays, writing
from topofast.io.makehuman import read_proxy


def test_a_failed_write_loses_nothing_and_leaves_nothing(tmp_path):
    (path := tmp_path / "a.ply").write_text("earlier")

    def interrupted():
        with writing(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.ply", "earlier")]


def test_a_full_disk_is_one_error_and_loses_nothing(tmp_path):
    (path := tmp_path / "a.npz").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*a\.npz"):
            write_arrays(path, 1, {"a": np.random.default_rng(0).random(9999)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.npz", "earlier")]


def test_makehuman_clothes(tmp_path):
    (tmp_path / "a b.obj").write_text("f 1/1 2/2 3/3 4/4\n")
    header = "# A comment\nobj_file a b.obj\n" + "".join(f"{a}_scale 1 2 1.5\n" for a in "xyz")
    rows = "verts 0\nmaterial x\n" + 3 * "5 6 7 0.2 0.3 0.5 0 -1 0\n" + "9\n"
    (path := tmp_path / "a.mhclo").write_text(
        header + rows + "delete_verts\n3 - 5 8\n", newline="\r\n"
    )
    proxy = read_proxy(path)
    assert proxy.faces.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert proxy.hidden.tolist() == [3, 4, 5, 8]
    assert (proxy.anchors[3] @ proxy.weights[3], proxy.offsets[0].tolist()) == (9, [0, -1, 0])
    path.write_text(header + rows.replace("9", "99999"))
    with pytest.raises(InputError, match=r"a\.mhclo.*do not exist"):
        read_proxy(path)
