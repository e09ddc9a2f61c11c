"""Bakes the free body: Anny's adults, in a T-pose, in the layout of an SMPL-X model file.

    pip install anny==0.6.2
    python scripts/bake_body.py topofast/assets/body.npz

Anny (Apache-2.0, NAVER Corp.) is built on MakeHuman's CC0 mesh, targets and weights. Nothing of
SMPL-X is used but the names of its arrays and joints. docs/formats.md describes the result.
"""

import re
import sys

import anny
import numpy as np
import roma
import torch
from anny.paths import get_anny_root_dir
from anny.shape_distribution import SimpleShapeDistribution
from scipy.optimize import nnls
from smplx.lbs import batch_rigid_transform

from topofast.body.layouts import FORMAT_VERSION
from topofast.body.skeleton import JOINT, JOINTS, PARENTS, SIDES

PEOPLE = 400
SHAPES = 16
SKIN_VERTICES = 13380  # MakeHuman numbers the skin first, then its helper geometry.
Y_UP = torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]], dtype=torch.float64)


def anny_bones() -> dict[str, str]:
    """The bone of Anny's rig that starts at each of our joints."""
    bones = {"pelvis": "root", "spine1": "spine04", "spine2": "spine02", "spine3": "spine01"}
    bones |= {"neck": "neck01", "head": "head", "jaw": "head"}
    limbs = {"hip": "upperleg01", "knee": "lowerleg01", "ankle": "foot", "foot": "toe3-1"}
    limbs |= {"collar": "clavicle", "shoulder": "upperarm01", "elbow": "lowerarm01"}
    limbs |= {"wrist": "wrist", "eye_smplhf": "eye"}
    for number, finger in enumerate(("thumb", "index", "middle", "ring", "pinky"), start=1):
        limbs |= {f"{finger}{n}": f"finger{number}-{n}" for n in (1, 2, 3)}
    for side in SIDES:
        bones |= {f"{side}_{ours}": f"{bone}.{side[0].upper()}" for ours, bone in limbs.items()}
    return bones


def merged_weights(model: anny.Anny) -> torch.Tensor:
    """Skinning weights (V, 55): a bone without a joint of ours moves with its parent."""
    owner = {bone: joint for joint, bone in anny_bones().items() if joint != "jaw"}
    weights = torch.zeros(len(model.template_vertices), len(JOINTS), dtype=torch.float64)
    for index, bone in enumerate(model.bone_labels):
        if bone not in owner:
            kin = re.sub(r"toe\d-1", "toe3-1", bone)
            owner[bone] = owner.get(kin) or owner[model.bone_labels[model.bone_parents[index]]]
        weights[:, JOINT[owner[bone]]] += model.dense_vertex_bone_weights[:, index]
    return weights / weights.sum(1, keepdim=True)


def adults(model: anny.Anny) -> tuple[torch.Tensor, torch.Tensor]:
    """Vertices (N, V, 3) and joints (N, 55, 3) of adults in Anny's A-pose, Y up."""
    ages = torch.distributions.Uniform(*torch.tensor([18.0, 75.0], dtype=torch.float64))
    _, phenotypes = SimpleShapeDistribution(model, ages).sample(PEOPLE)
    # The calibrated distribution holds few heavy or very muscular people.
    for name in ("weight", "muscle"):
        phenotypes[name][::2] = torch.rand(PEOPLE // 2, dtype=torch.float64)
    rest = model(phenotype_kwargs=phenotypes)
    bones = [model.bone_labels.index(anny_bones()[joint]) for joint in JOINTS]
    return rest["rest_vertices"] @ Y_UP.T, rest["rest_bone_heads"][:, bones] @ Y_UP.T


def t_pose(joints: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Local and global rotations (N, 55, 3, 3) that level the arms and plumb the legs."""
    world = torch.eye(3, dtype=joints.dtype).repeat(*joints.shape[:2], 1, 1)
    local = world.clone()
    aims = {}
    for side, x in zip(SIDES, (1.0, -1.0), strict=True):
        for start, end in (("shoulder", "elbow"), ("elbow", "wrist"), ("wrist", "middle1")):
            aims[JOINT[f"{side}_{start}"]] = JOINT[f"{side}_{end}"], (x, 0.0, 0.0)
        for start, end in (("hip", "knee"), ("knee", "ankle")):
            aims[JOINT[f"{side}_{start}"]] = JOINT[f"{side}_{end}"], (0.0, -1.0, 0.0)
    for joint, parent in enumerate(PARENTS):
        if parent < 0:
            continue
        if not JOINTS[joint].endswith("ankle"):  # Soles stay flat on the ground.
            world[:, joint] = world[:, parent]
        if joint in aims:
            end, aim = aims[joint]
            bone = (world[:, joint] @ (joints[:, end] - joints[:, joint])[..., None])[..., 0]
            bone = bone / bone.norm(dim=1, keepdim=True)
            target = bone.new_tensor(aim).expand_as(bone)
            axis = torch.linalg.cross(bone, target)
            angle = torch.atan2(axis.norm(dim=1), (bone * target).sum(1))
            turn = roma.rotvec_to_rotmat(axis * (angle / axis.norm(dim=1))[:, None])
            world[:, joint] = turn @ world[:, joint]
        local[:, joint] = world[:, parent].mT @ world[:, joint]
    return local, world


def skin(
    vertices: torch.Tensor, joints: torch.Tensor, weights: torch.Tensor, rotations: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    joints, transforms = batch_rigid_transform(rotations, joints, torch.tensor(PARENTS))
    blends = torch.einsum("vj,njab->nvab", weights, transforms[:, :, :3])
    return (blends[..., :3] @ vertices[..., None])[..., 0] + blends[..., 3], joints


def joint_regressor(
    vertices: torch.Tensor, joints: torch.Tensor, weights: torch.Tensor
) -> np.ndarray:
    """Each joint as a convex combination of nearby vertices, good at rest and in motion."""
    vertices, joints = vertices[:100], joints[:100]
    motion = roma.rotvec_to_rotmat(0.3 * torch.randn_like(joints))
    moved_vertices, moved_joints = skin(vertices, joints, weights, motion)
    regressor = np.zeros((len(JOINTS), vertices.shape[1]))
    for joint in range(len(JOINTS)):
        near = (vertices[0] - joints[0, joint]).norm(dim=1).argsort()[:900]
        at_rest = vertices[:, near] - joints[:, joint, None]
        moved = moved_vertices[:, near] - moved_joints[:, joint, None]
        errors = torch.cat([5 * at_rest, moved]).mT.reshape(-1, len(near)).numpy()
        # The ridge spreads the weight, so that noise in a predicted mesh averages out.
        system = np.vstack([errors, 0.1 * np.eye(len(near)), np.full((1, len(near)), 100.0)])
        solution, _ = nnls(system, np.eye(len(system))[-1] * 100, maxiter=20000)
        regressor[joint, near] = solution / solution.sum()
    return regressor


def helper_faces(group: str) -> np.ndarray:
    """The triangles of one of MakeHuman's helper surfaces, in MakeHuman's numbering."""
    text = (get_anny_root_dir() / "data/mpfb2/3dobjs/base.obj").read_text()
    block = next(part for part in text.split("\ng ") if part.startswith(group))
    quads = [re.findall(r" (\d+)/", line) for line in block.splitlines() if line.startswith("f ")]
    return (np.array(quads, dtype=np.int32) - 1)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def main(path: str) -> None:
    torch.manual_seed(0)
    model = anny.Anny(topology="anny-full", phenotypes="all", skinning_method="lbs")
    weights = merged_weights(model)
    vertices, joints = adults(model)
    local, world = t_pose(joints)
    vertices, joints = skin(vertices, joints, weights, local)
    vertices, joints = vertices - joints[:, :1], joints - joints[:, :1]

    on_skin = (model.faces < SKIN_VERTICES).all(1)
    body, faces = model.faces[on_skin].unique(return_inverse=True)
    uv_used, uv_faces = model.face_texture_coordinate_indices[on_skin].unique(return_inverse=True)
    helpers = torch.from_numpy(np.setdiff1d(np.arange(len(weights)), body))

    # The skin alone chooses the components; helpers follow it.
    mean = vertices.mean(0)
    scores = torch.linalg.svd((vertices - mean)[:, body].flatten(1), full_matrices=False).U
    directions = torch.einsum("ns,nvd->vds", scores[:, :SHAPES], vertices - mean) / PEOPLE**0.5
    shapedirs = np.zeros((len(body), 3, 400), np.float16)
    shapedirs[..., :SHAPES] = directions[body]

    np.savez_compressed(
        path,
        format_version=FORMAT_VERSION,
        v_template=mean[body].float(),
        f=faces.numpy().astype(np.uint32),
        shapedirs=shapedirs,
        posedirs=np.zeros((len(body), 3, 9 * (len(JOINTS) - 1)), np.float16),
        J_regressor=joint_regressor(vertices[:, body], joints, weights[body]).astype(np.float32),
        kintree_table=np.array([PARENTS, range(len(JOINTS))]),
        weights=weights[body].float(),
        vt=model.texture_coordinates[uv_used].float(),
        ft=uv_faces.int(),
        # smplx.create reads these; the free body has no hand prior and no face landmarks.
        **{f"hands_components{side}": np.eye(45, dtype=np.float32) for side in "lr"},
        **{f"hands_mean{side}": np.zeros(45, np.float32) for side in "lr"},
        lmk_faces_idx=np.zeros(51, np.int64),
        lmk_bary_coords=np.full((51, 3), 1 / 3, np.float32),
        helper_template=mean[helpers].float(),
        helper_shapedirs=directions[helpers].half(),
        helper_weights=weights[helpers].float(),
        makehuman_index=torch.cat([body, helpers]).int(),
        makehuman_rotations=roma.special_procrustes(world.mean(0)).float(),
        makehuman_skirt=helper_faces("helper-skirt"),
    )


if __name__ == "__main__":
    main(sys.argv[1])
