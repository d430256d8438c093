import pytest

from mmdata.training import arguments


@pytest.mark.parametrize(
    ("settings", "backend"),
    [
        ({"fsdp": True, "use_cpu": False}, "cpu:gloo,cuda:nccl"),
        ({"fsdp": True, "use_cpu": False, "ddp_backend": "nccl"}, "cpu:gloo,cuda:nccl"),
        ({"fsdp": True, "use_cpu": False, "ddp_backend": "mpi"}, "mpi"),
        ({"fsdp": True, "use_cpu": True}, None),
        ({"use_cpu": False}, None),
    ],
)
def test_fsdp_on_gpus_asks_for_gloo_beside_nccl(monkeypatch, settings, backend):
    class Asked(Exception):
        pass

    def ask(**given):
        raise Asked(given.get("ddp_backend"))

    # The real class would wait for the other rank.
    monkeypatch.setattr(arguments, "_Arguments", ask)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(Asked) as asked:
        arguments.training_arguments(settings)
    assert asked.value.args == (backend,)
