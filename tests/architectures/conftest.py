from tests.architectures.models import tiny_models

DIFFUSION = ("dream", "llada", "rnd1")


def pytest_generate_tests(metafunc):
    """Listing the models means writing them, a gigabyte, which only a run of the slow tests should pay for."""
    models = tiny_models() if metafunc.config.getoption("markexpr") == "slow" else {}
    for fixture, diffusion in (("model", False), ("diffusion_model", True)):
        if fixture in metafunc.fixturenames:
            names = [name for name in models if name.startswith(DIFFUSION) == diffusion]
            metafunc.parametrize(fixture, [models[name] for name in names], ids=names)
