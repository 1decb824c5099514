import pytest

from softcount.backends.cpu import cost_model


@pytest.fixture
def small_blocks(monkeypatch):
    """Use the smallest tiles and chunks, and as many blocks as the tiles allow."""
    monkeypatch.setattr(cost_model, "MAX_TILE_STEPS", 1)
    monkeypatch.setattr(cost_model, "MAX_BATCH_STATE_STEPS", 0)
    monkeypatch.setattr(cost_model, "MIN_BLOCK_COST", 1)
    monkeypatch.setattr(cost_model, "BLOCK_COST_PER_PARAMETER", 0)
    monkeypatch.setattr(cost_model, "VECTORIZED_PASS_OVERHEAD", 0)
    monkeypatch.setattr(cost_model, "LAYOUT_OVERHEAD", 0)
    monkeypatch.setattr(cost_model, "MIN_VITERBI_TILES_PER_BLOCK", 1)


@pytest.fixture(autouse=True)
def disable_stacked_e_step(monkeypatch):
    """Fit small data with the tiled kernels too. `tests/engine` covers the stacked E-step."""
    monkeypatch.setattr("softcount.backends.cpu.stacked.e_step._MAX_FEATURE_ENTRIES", 0)
