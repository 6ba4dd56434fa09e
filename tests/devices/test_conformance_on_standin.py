from pathlib import Path


def test_the_suite_for_real_hardware_passes_on_the_standin(run_pytest, gpu_env, cuda_driver):
    run_pytest("-m", "gpu", Path(__file__).parent, env=gpu_env(cuda_driver))
