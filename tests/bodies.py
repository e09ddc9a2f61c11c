"""Body files in the layouts that users have, made from the free body."""

import pickle
import sys
import types
from unittest import mock

import igl
import numpy as np
import scipy.sparse
import trimesh

from topofast.body.model import FREE_BODY
from topofast.body.skeleton import JOINT, PARENTS

#: Where SMPL-X has its pelvis.
SHIFT = np.array([0, -0.35, 0.01])


def other_body(joints=55, shapes=10, faces=9000, eyeballs=True):
    """Arrays with fewer vertices, a hole, detached eyeballs and pose correctives."""
    free = np.load(FREE_BODY)
    template = free["v_template"].astype(np.float64)
    _, f, _, kept = igl.qslim(template, free["f"].astype(np.int32), faces)[:4]
    regressor = free["J_regressor"].astype(np.float64)
    rest_joints, vertices, weights = regressor @ template, template[kept], free["weights"][kept]
    directions = free["shapedirs"][kept, :, :16].astype(np.float64)
    f = np.delete(f, np.argsort(-vertices[f[:, 0], 1])[:3], 0)
    for eye in (JOINT["left_eye_smplhf"], JOINT["right_eye_smplhf"]) if eyeballs else ():
        ball = trimesh.creation.icosphere(1, 0.011).apply_translation(rest_joints[eye])
        near = np.linalg.norm(vertices - rest_joints[eye], axis=1).argmin()
        f = np.vstack([f, ball.faces + len(vertices)])
        vertices = np.vstack([vertices, ball.vertices])
        weights = np.vstack([weights, np.tile(np.eye(55)[eye], (42, 1))])
        directions = np.vstack([directions, np.tile(directions[near], (42, 1, 1))])

    # Each joint is the smallest affine combination of the vertices near it.
    regressor = np.zeros((55, len(vertices)))
    for row, joint in zip(regressor, rest_joints, strict=True):
        near = np.linalg.norm(vertices - joint, axis=1).argsort()[:200]
        row[near] = np.linalg.lstsq(np.c_[vertices[near], np.ones(200)].T, [*joint, 1])[0]
    own = list(range(55))
    if joints == 24:
        own = [*range(22), JOINT["left_middle1"], JOINT["right_middle1"]]
        owner = [*range(22), 15, 15, 15, *[22] * 15, *[23] * 15]
        weights = weights @ np.eye(24)[owner]
    shapedirs = np.zeros((len(vertices), 3, shapes))
    shapedirs[..., :16] = directions[..., :shapes]
    bulges = np.random.default_rng(0).normal(0, 0.001, (joints, 3, 9 * (joints - 1)))
    return {
        "v_template": vertices + SHIFT,
        "f": f.astype(np.uint32),
        "shapedirs": shapedirs,
        "posedirs": np.tensordot(weights, bulges, 1),
        "J_regressor": regressor[own],
        "weights": weights,
        "kintree_table": np.array(
            [[*PARENTS[:22], 20, 21] if joints == 24 else PARENTS, range(joints)]
        ),
    }


def pickle_as_python_2(path, arrays):
    """As SMPL's own files are: protocol 2, byte strings, chumpy arrays and a sparse regressor."""
    module = types.ModuleType("chumpy.ch")
    module.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    (shapedirs := module.Ch()).__dict__.update(x=arrays["shapedirs"], _dirty_vars=set())

    class Python2(pickle._Pickler):
        def save_bytes(self, data):
            self.write(pickle.BINSTRING + len(data).to_bytes(4, "little") + data)

        dispatch = pickle._Pickler.dispatch | {bytes: save_bytes}

    sparse = scipy.sparse.csc_matrix(arrays["J_regressor"])
    with (
        open(path, "wb") as file,
        mock.patch.dict(sys.modules, {"chumpy": module, "chumpy.ch": module}),
    ):
        Python2(file, 2).dump(
            arrays | {"shapedirs": shapedirs, "J_regressor": sparse, "bs_style": b"lbs"}
        )
