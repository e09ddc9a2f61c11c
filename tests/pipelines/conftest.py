import pytest

from tests.pipelines.test_reconstruct import EXAMPLE
from topofast import Reconstructor


@pytest.fixture(scope="session")
def model():
    return Reconstructor.load()


@pytest.fixture(scope="session")
def example(model):
    return model(EXAMPLE, height=1.8)
