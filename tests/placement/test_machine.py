import pytest

from runtime.machine import performance_cores

# Each CPU's siblings, its capacity, and the CPUs that Intel calls atom.
INTEL_HYBRID = ["0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"], None, "4-7"
ARM_THREE_KINDS = list("01234567"), [325, 325, 325, 325, 828, 828, 828, 1024], None
PLAIN = ["0,2", "1,3", "0,2", "1,3"], None, None


@pytest.mark.parametrize(
    ("machine", "allowed", "cores"),
    [
        (INTEL_HYBRID, range(8), 2),
        (INTEL_HYBRID, [4, 5, 6], 3),
        (ARM_THREE_KINDS, range(8), 4),
        (PLAIN, range(4), 2),
        (PLAIN, [0, 2], 1),
        (([], None, None), range(3), 3),
    ],
)
def test_default_threads_are_the_performance_cores(tmp_path, machine, allowed, cores):
    siblings, capacities, atoms = machine
    files = {f"system/cpu/cpu{cpu}/topology/thread_siblings_list": text for cpu, text in enumerate(siblings)}
    files |= {f"system/cpu/cpu{cpu}/cpu_capacity": capacity for cpu, capacity in enumerate(capacities or ())}
    for name, text in (files | ({"cpu_atom/cpus": atoms} if atoms else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert performance_cores(set(allowed), tmp_path) == cores
