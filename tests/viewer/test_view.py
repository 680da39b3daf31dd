"""`view --screenshot`, and the start of the server."""

import matplotlib.image
import numpy as np
import pytest
import pyvista as pv
from shapes import get_sample_path


@pytest.fixture
def write_screenshot(supermesh, tmp_path):
    def run_command(coarse, *options):
        return supermesh("view", coarse, "-m", "step", "--screenshot", tmp_path / "a.png", *options)

    return run_command


def test_screenshot_draws_four_panes(write_screenshot, tmp_path):
    status, *_ = write_screenshot(
        get_sample_path("step"), "--truth", get_sample_path("step", "fine")
    )
    assert status == 0
    image = matplotlib.image.imread(tmp_path / "a.png")
    assert all(quarter.std() > 0.05 for quarter in np.array_split(image, 4))


def test_screenshot_obeys_range_check(write_screenshot, tmp_path):
    pv.read(get_sample_path("step")).scale(1000).save(tmp_path / "millimetres.vtu")
    status, _, message = write_screenshot(tmp_path / "millimetres.vtu")
    assert (status, "mm against m" in message) == (2, True)
    assert not (tmp_path / "a.png").exists()


def test_screenshot_replaces_only_own_image_unless_forced(supermesh, mixed_study, tmp_path):
    path = tmp_path / "photograph.png"
    matplotlib.image.imsave(path, np.eye(4))
    original, command = path.read_bytes(), ("view", mixed_study, "--screenshot", path)
    status, _, message = supermesh(*command)
    assert (status, "--force" in message, path.read_bytes()) == (2, True, original)
    assert supermesh(*command, "--force")[0] == 0
    assert path.read_bytes() != original
    assert supermesh(*command)[0] == 0
