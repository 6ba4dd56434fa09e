import pytest

from bench_lib.devices.cuda import gpu_present, presence

GPU, AUDIO, OTHER_GPU = ("0x10de", "0x030200"), ("0x10de", "0x040300"), ("0x8086", "0x030000")


@pytest.mark.parametrize(
    ("devices", "visible", "present"),
    [
        ([], None, False),
        ([AUDIO, OTHER_GPU], None, False),
        ([OTHER_GPU, GPU], None, True),
        *[([GPU], visible, False) for visible in ("", " ", "-1", "-1,0", "none", "NoDevFiles", "1")],
        *[([GPU, GPU], visible, True) for visible in ("0", "1", "1,-1", "GPU-0011", "MIG-0011")],
    ],
)
def test_a_gpu_on_the_bus_counts_with_no_driver_unless_hidden(
    tmp_path, monkeypatch, devices, visible, present
):
    for slot, (vendor, kind) in enumerate(devices):
        (folder := tmp_path / str(slot)).mkdir()
        (folder / "vendor").write_text(f"{vendor}\n")
        (folder / "class").write_text(f"{kind}\n")
    monkeypatch.setattr(presence, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(presence, "_driver_knows_a_gpu", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_present() is present


@pytest.mark.parametrize(("status", "present"), [(0, True), (803, True), (100, False), (34, False)])
def test_off_the_bus_the_driver_is_asked_in_another_process(run_python, gpu_env, status, present):
    script = """
        import sys
        from bench_lib.devices.cuda import gpu_present, presence
        presence.PCI_DEVICES /= "nowhere"
        print(gpu_present())
        assert not {"cuda", "pycuda", "pynvml"} & sys.modules.keys()
        assert "libcuda" not in open("/proc/self/maps").read()
    """
    assert run_python(script, gpu_env(failures={"cuInit": (0, status)})).stdout == f"{present}\n"
