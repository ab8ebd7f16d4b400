import pytest

from tests.settings.support import loaded, refusal


def engine(flags="", **variables):
    return loaded(flags, **variables).settings.model.engine


@pytest.mark.parametrize(
    ("flags", "field", "value"),
    [
        ("-ngl auto", "n_gpu_layers", None),
        ("-ngl -1", "n_gpu_layers", None),
        ("-fit off", "fit", False),
        ("--fit-target 512,2G", "fit_target", (512, 2048)),
        ("-ot exps=CPU,attn=CUDA0 -ot output=CPU", "override_tensor", ("exps=CPU", "attn=CUDA0", "output=CPU")),
        ("--rpc a:1,10.0.0.2:50052", "rpc", ("a:1", "10.0.0.2:50052")),
    ],
)
def test_values_are_read_as_llama_server_reads_them(flags, field, value):
    assert getattr(engine(flags), field) == value


def test_the_variables_are_llama_servers():
    found = engine(LLAMA_ARG_CPU_MOE="1", LLAMA_ARG_N_CPU_FFN="3", LLAMA_ARG_NUMA="isolate", LLAMA_ARG_FIT="off")
    assert (found.cpu_moe, found.n_cpu_ffn, found.numa, found.fit) == (True, 3, "isolate", False)


@pytest.mark.parametrize("flags", ["-ot exps", "-ot =CPU", "--rpc host", "--rpc host:70000", "--numa all"])
def test_a_malformed_value_is_refused(flags):
    assert refusal(flags).startswith(f"{flags.split()[0]} takes")


def test_a_draft_model_follows_the_model_only_to_its_devices():
    draft = engine("-md d.gguf -dev CUDA1 -ngl 5 --cpu-moe -ctk q8_0 -ncmoed 2").for_draft()
    assert (draft.device, draft.n_gpu_layers, draft.cpu_moe, draft.n_cpu_moe) == (("CUDA1",), -1, False, 2)
    assert draft.cache_type_k == "f16"
    assert engine("-md d.gguf -ngl 0").for_draft().n_gpu_layers == 0
    assert engine("-md d.gguf -ts 1,3 -devd CUDA0").for_draft().tensor_split == ()
    assert engine("-md d.gguf --spec-type none").for_draft() is None
