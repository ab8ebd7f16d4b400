from runtime.llama.heads import TESTED
from tests.architectures.models import tiny_models

DIFFUSION = ("dream", "llada", "rnd1")
FIXTURES = {
    "model": lambda name: not name.startswith(DIFFUSION),
    "diffusion_model": lambda name: name.startswith(DIFFUSION),
    "head_model": lambda name: name.rpartition("-")[0] in TESTED,
}


def pytest_generate_tests(metafunc):
    """Listing the models means writing them, a gigabyte, which only a run of the slow tests should pay for."""
    models = tiny_models() if metafunc.config.getoption("markexpr") == "slow" else {}
    for fixture in FIXTURES.keys() & metafunc.fixturenames:
        names = list(filter(FIXTURES[fixture], models))
        metafunc.parametrize(fixture, [models[name] for name in names], ids=names)
