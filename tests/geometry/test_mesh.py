import numpy as np
import pytest
import scipy.sparse
import torch
import trimesh

from tests import oracles
from topofast import InputError, Mesh, Subdivision, Topology, ops
from topofast.geometry.hierarchy import Hierarchy
from topofast.geometry.mesh import as_mesh, vertex_normals


@pytest.mark.parametrize(
    ("vertices", "faces", "cause"),
    [
        (np.zeros((4, 2)), [[0, 1, 2]], r"\(V, 3\), not \(4, 2\)"),
        (np.zeros((4, 3)), [[0, 1, 2, 3]], "triangles"),
        (np.zeros((4, 3)), [[0.0, 1.0, 2.0]], "integer"),
        (np.zeros((4, 3)), [[0, 1, 9]], "at least 10 vertices, but there are 4"),
        (np.zeros((4, 3)), [[0, 1, -1]], "negative"),
        (np.full((4, 3), np.nan), [[0, 1, 2]], "NaN"),
        ("vertices", [[0, 1, 2]], "array of numbers"),
    ],
)
def test_a_bad_mesh_is_refused(vertices, faces, cause):
    with pytest.raises(InputError, match=cause):
        Mesh(vertices, faces)


def test_arrays_of_any_type_and_order_are_taken():
    sphere = trimesh.creation.icosphere(1)
    mesh = Mesh(sphere.vertices[::-1].astype(">f8"), sphere.faces.astype(np.uint32))
    assert (mesh.vertices.dtype, mesh.faces.dtype) == (torch.float32, torch.int64)
    torch.testing.assert_close(mesh.vertices.flip(0), as_mesh(sphere).vertices)


def test_normals_of_a_sphere_point_outward():
    vertices, faces = oracles.sphere(3)
    torch.testing.assert_close(vertex_normals(vertices, faces), vertices, atol=0.02, rtol=0)


def test_a_topology_refuses_what_would_send_a_kernel_out_of_range():
    with pytest.raises(InputError, match="index 7"):
        Topology([[0, 1, 7]], vertex_count=5)
    with pytest.raises(InputError, match="may have"):
        Topology([[0, 1, 2**40]])
    with pytest.raises(InputError, match="has 9 vertices, but the topology has 3"):
        ops.laplacian(torch.zeros(9, 3), Topology([[0, 1, 2]]).laplacian)
    with pytest.raises(InputError, match="malformed"):
        ops.Sparse(scipy.sparse.csr_array(([1.0], [5], [0, 1]), shape=(1, 2)))


def test_subdivision_matches_trimesh():
    vertices, faces = oracles.sphere(1)
    ours = Subdivision(Topology(faces))(Mesh(vertices, faces))
    theirs = trimesh.Trimesh(*trimesh.remesh.subdivide(vertices.numpy(), faces.numpy()))
    found = trimesh.Trimesh(ours.vertices.numpy(), ours.faces.numpy(), process=False)
    assert torch.equal(ours.vertices[: len(vertices)], vertices)
    assert found.is_watertight
    assert found.volume == pytest.approx(theirs.volume)
    assert np.sort(found.triangles_center, 0) == pytest.approx(
        np.sort(theirs.triangles_center, 0), abs=1e-6
    )


def test_a_midpoint_is_pinned_if_either_end_is():
    subdivision = Subdivision(Topology([[0, 1, 2]]))
    assert subdivision.edges.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert subdivision.mask(torch.tensor([True, False, False])).tolist() == [1, 0, 0, 1, 1, 0]


def test_the_body_halves_and_stays_watertight(body):
    hierarchy = Hierarchy.build(body(), levels=4, factor=2)
    assert [len(origins) for origins in hierarchy.origins] == [13348, 6675, 3338, 1670]
    fine = body.template
    for level, (pool, unpool) in enumerate(zip(hierarchy.pools, hierarchy.unpools, strict=True), 1):
        coarse = ops.resample(fine, pool)
        assert torch.equal(coarse, body.template[hierarchy.origins[level]])
        assert trimesh.Trimesh(
            coarse, hierarchy.topologies[level].faces, process=False
        ).is_watertight
        assert (ops.resample(coarse, unpool) - fine).norm(dim=1).mean() < 0.001
        fine = coarse


def test_every_part_of_an_awkward_mesh_survives_coarsening():
    (ball, ball_faces), (eye, eye_faces) = oracles.sphere(3), oracles.sphere(0, 0.01)
    odd = oracles.awkward_faces()
    parts = [ball, eye + 0.5, torch.randn(int(odd.max()) + 1, 3)]
    faces = torch.cat([ball_faces, eye_faces + len(ball), odd + len(ball) + len(eye)])
    hierarchy = Hierarchy.build(Mesh(torch.cat(parts), faces), levels=3, factor=4)
    label = torch.cat([torch.full((len(part), 1), float(i)) for i, part in enumerate(parts)])
    x = label[hierarchy.origins[-1]]
    for unpool in reversed(hierarchy.unpools):
        x = ops.resample(x, unpool)
    torch.testing.assert_close(x, label, atol=1e-4, rtol=0)
    assert len(hierarchy.origins[-1]) < len(label) / 4
