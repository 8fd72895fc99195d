import pytest

from voxwarp.ops.backends.cpu import native

ISAS = ["avx512", "avx2", "baseline"]


@pytest.fixture(params=ISAS)
def isa(request, monkeypatch):
    """Runs the test once for each instruction set that this processor has."""
    if request.param not in native.instruction_sets():
        pytest.skip(f"this processor lacks {request.param}")
    monkeypatch.setenv("VOXWARP_ISA", request.param)
    return request.param
