import numdifftools as nd
import numpy as np
import pytest
import skfem
from scipy import special
from skfem.models import laplace, mass

from isdm.engine.mesh import Mesh

MESH = Mesh.covering(np.array([[0, 0], [10, 6]]), 0.25)


def precision(mesh, log_range):
    weights = mesh.precision_weights(log_range)[0]
    return sum(w * matrix.toarray() for w, matrix in zip(weights, mesh.matrices, strict=True))


def test_covariance_is_the_matern_of_smoothness_one():
    points = np.column_stack([np.linspace(1, 9, 17), np.full(17, 3.0)])
    weights = MESH.weights(points).toarray()
    covariance = weights @ np.linalg.solve(precision(MESH, np.log(4)), weights.T)
    scaled = np.sqrt(8) / 4 * np.abs(points[:, :1] - points[:, 0]) + 1e-12
    np.testing.assert_allclose(covariance, scaled * special.k1(scaled), atol=0.04)


def test_matrices_are_scikit_fems():
    mesh = Mesh.covering(np.array([[0, 0], [3, 2]]), 1.0)
    triangles = skfem.Basis(skfem.MeshTri.init_tensor(mesh.x, mesh.y), skfem.ElementTriP1())
    squares = skfem.Basis(skfem.MeshQuad.init_tensor(mesh.x, mesh.y), skfem.ElementQuad1())
    order = mesh.weights(triangles.mesh.p.T).toarray()
    lumped, stiffness, _ = (order @ matrix @ order.T for matrix in mesh.matrices)
    np.testing.assert_allclose(stiffness, laplace.assemble(triangles).toarray(), atol=1e-12)
    np.testing.assert_allclose(np.diag(lumped), mass.assemble(squares).toarray().sum(axis=1))


def test_determinant_and_samples_match_the_precision():
    mesh, rng = Mesh.covering(np.array([[0, 0], [2, 3]]), 1.0), np.random.default_rng(0)
    value, slope = mesh.log_determinant(0.7)
    assert value == pytest.approx(np.linalg.slogdet(precision(mesh, 0.7))[1])
    assert slope == pytest.approx(nd.Derivative(lambda t: mesh.log_determinant(t)[0], 1e-4)(0.7))
    white = mesh.sample(0.7, 5000, rng) @ np.linalg.cholesky(precision(mesh, 0.7))
    np.testing.assert_allclose(np.cov(white.T), np.eye(mesh.size), atol=0.1)


def test_interpolation_is_exact_for_planes_and_zero_outside():
    points = np.array([[0.3, 5.9], [9.99, 0.01], [-3, 2], [500, 0], [np.nan, 1]])
    at_nodes = (2 * MESH.x[:, None] - MESH.y).ravel()
    np.testing.assert_allclose(MESH.weights(points) @ at_nodes, [-5.3, 19.97, -8, 0, 0])
