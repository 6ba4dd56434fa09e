"""What the stand-in driver refuses, asked through the real cuda-bindings. test_libcuda.py runs these."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from cuda.bindings import driver as cu
from cuda.bindings import runtime as rt

from bench_lib.devices.cuda.status import call
from tests.standins import libcuda
from tests.standins.libcuda.state import Status

SIZE_BYTES = 16


@pytest.fixture(scope="module", autouse=True)
def context():
    assert cu.cuDeviceGetCount()[0] == Status.NOT_INITIALIZED
    call(cu.cuInit, 0)
    call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, 0))


@pytest.fixture
def memory():
    address = int(call(cu.cuMemAlloc, SIZE_BYTES))
    yield address
    call(cu.cuMemFree, address)


@pytest.fixture
def stream():
    return call(cu.cuStreamCreate, 1)


def held(stream, timeout_s=20):
    return closing(libcuda.host_stream(int(stream)).hold(timeout_s))


def read(address):
    values = np.empty(SIZE_BYTES, np.uint8)
    call(cu.cuMemcpyDtoH, values, address, SIZE_BYTES)
    return set(values)


def test_a_context_is_current_on_one_thread(stream):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(cu.cuStreamQuery, stream).result() == (Status.INVALID_CONTEXT,)
        assert not pool.submit(libcuda.has_current_context).result()


def test_a_destroyed_or_mistaken_handle_is_refused(stream):
    assert cu.cuEventQuery(int(stream)) == (Status.INVALID_HANDLE,)
    call(cu.cuStreamDestroy, stream)
    assert cu.cuStreamSynchronize(stream) == cu.cuStreamDestroy(stream) == (Status.INVALID_HANDLE,)


def test_accesses_must_lie_in_live_memory_of_the_right_kind(memory):
    host, freed = np.zeros(SIZE_BYTES, np.uint8), call(cu.cuMemAlloc, SIZE_BYTES)
    call(cu.cuMemFree, freed)
    assert libcuda.is_device_memory(memory + 1, SIZE_BYTES - 1)
    assert {
        cu.cuMemcpyHtoD(memory + 1, host, SIZE_BYTES),
        cu.cuMemcpyDtoH(host, freed, 1),
        cu.cuMemcpyHtoD(host.ctypes.data, memory, 1),
        cu.cuMemsetD32(memory, 0, SIZE_BYTES // 4 + 1),
        cu.cuMemFree(freed),
        cu.cuMemFree(memory + 1),
    } == {(Status.INVALID_VALUE,)}


def test_memory_runs_out_at_the_set_size_and_is_not_zeroed(memory):
    assert cu.cuMemAlloc(libcuda.gpu.knobs.memory_bytes - SIZE_BYTES + 1)[0] == Status.OUT_OF_MEMORY
    assert read(memory) != {0}


def test_pageable_memory_is_staged_at_the_call(memory, stream):
    pageable = np.full(SIZE_BYTES, 1, np.uint8)
    with held(stream):
        call(cu.cuMemcpyHtoDAsync, memory, pageable, SIZE_BYTES, stream)
        pageable[:] = 2
    call(cu.cuMemcpyDtoHAsync, pageable, memory, SIZE_BYTES, stream)
    assert set(pageable) == {1}


def test_a_plain_memset_or_upload_joins_the_legacy_stream_and_only_a_download_holds_the_host(memory):
    with held(0) as gate:
        call(cu.cuMemcpyHtoD, memory, np.ones(SIZE_BYTES, np.uint8), SIZE_BYTES)
        call(cu.cuMemsetD8, memory, 3, SIZE_BYTES)
        assert cu.cuStreamQuery(0) == (Status.NOT_READY,)
        gate.release()
        assert read(memory) == {3}
    assert not gate.timed_out


def test_the_per_thread_stream_is_a_blocking_stream(memory):
    with held(cu.CU_STREAM_PER_THREAD, 0.05):
        call(cu.cuMemsetD8Async, memory, 4, SIZE_BYTES, cu.CU_STREAM_PER_THREAD)
        assert read(memory) == {4}


def test_a_free_stalls_behind_a_gate(stream):
    with held(stream, 0.01) as gate:
        call(cu.cuMemFree, call(cu.cuMemAlloc, 1))
    assert gate.timed_out


def test_the_legacy_stream_beside_a_blocking_capture_is_error_906_and_spoils_it(memory):
    blocking = call(cu.cuStreamCreate, 0)
    call(cu.cuStreamBeginCapture, blocking, cu.CUstreamCaptureMode(0))
    assert cu.cuMemsetD8(memory, 0, 1) == (906,)
    assert cu.cuStreamEndCapture(blocking)[0] == Status.STREAM_CAPTURE_INVALIDATED


def test_the_runtime_api_shares_the_drivers_objects_and_keeps_its_last_error(memory):
    _, stream = rt.cudaStreamCreate()
    _, address = rt.cudaMalloc(SIZE_BYTES)
    values, kinds = np.full(SIZE_BYTES, 5, np.uint8), rt.cudaMemcpyKind
    rt.cudaMemcpyAsync(address, values, SIZE_BYTES, kinds.cudaMemcpyHostToDevice, stream)
    rt.cudaMemcpy(memory, address, SIZE_BYTES, kinds.cudaMemcpyDeviceToDevice)
    assert read(memory) == {5}
    assert rt.cudaMemcpy(values, address, 1, kinds.cudaMemcpyHostToDevice) == (Status.INVALID_VALUE,)
    assert rt.cudaFree(address) == (0,)
    assert [rt.cudaGetLastError(), rt.cudaGetLastError()] == [(Status.INVALID_VALUE,), (0,)]
