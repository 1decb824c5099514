"""Segmenting a megapixel, against scikit-learn's mixture, which has no spatial prior."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter, zoom
from sklearn.datasets import load_sample_image
from sklearn.metrics import f1_score
from sklearn.mixture import GaussianMixture

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import EMPTY_CELL, Row, format_minimum_target, format_number, print_table
from benchmarks.timing import time_call

N_SEGMENTS = 4
N4_SHRINK_FACTOR = 4
N4_LEVEL_COUNTS = {"N4, 2 levels": 2, "N4, 4 levels (default)": 4}


def run_suite(options: Options) -> None:
    side = options.scale_count(1000)
    sc.Segmenter(N_SEGMENTS).fit(make_phantom(64)[0])  # Triggers JIT compilation.
    images = {"noisy colour phantom": make_phantom, "photograph": load_photograph}
    print_table(
        "Segmentation",
        f"Default settings, {N_SEGMENTS} segments, a megapixel; fitting and labelling. Errors are "
        "the fraction of pixels that are labelled wrongly.",
        [
            *("Image", "softcount, s", "Errors", "scikit-learn, s", "Errors"),
            *("Speed-up", "Target", "Verdict"),
        ],
        (
            [name, *_compare_fits(*make_image(side), options)]
            for name, make_image in images.items()
            if options.matches_row(name)
        ),
    )
    print_table(
        "Bias field",
        "The MNI152 T1 template at 1 mm inside the brain, with Rician noise of 5% of the white "
        "matter's mean. Dice is against the most probable tissue of the template's maps.",
        ["Field", "Correction", "Dice: CSF", "Grey matter", "White matter", "Seconds"],
        measure_bias_field(options),
    )


def measure_bias_field(options: Options) -> Iterator[Row]:
    if not options.matches_row("MNI152"):
        return
    from nilearn import datasets

    template, grey, white = (
        getattr(datasets, f"load_mni152_{name}")(resolution=1).get_fdata(dtype=np.float32)
        for name in ("template", "gm_template", "wm_template")
    )
    mask, tissues = template > 0, np.argmax([1 - grey - white, grey, white], axis=0)
    x, y, z = np.ix_(*(np.linspace(-1, 1, length) for length in mask.shape))
    wave = np.sin(2 * x + 0.5) * np.cos(1.5 * y) + 0.7 * np.sin(2 * z + y)
    linear, curved = (
        0.8 + 0.4 * (values - values[mask].min()) / np.ptp(values[mask])
        for values in (x + y + z, wave)
    )
    noise = np.random.default_rng(0).standard_normal((2, *mask.shape), dtype=np.float32)
    noise *= 0.05 * template[tissues == 2].mean()

    def segment_image(image: np.ndarray, correction: str) -> np.ndarray:
        if correction in N4_LEVEL_COUNTS:
            image = correct_with_n4(image, mask, N4_LEVEL_COUNTS[correction])
        model = sc.Segmenter(3, bias_field=correction == "bias_field", progress=False)
        return model.fit_predict(image, mask=mask)[mask]

    for name, factor in {"none": 1.0, "±20%, linear": linear, "±20%, curved": curved}.items():
        image = np.hypot(factor * template + noise[0], noise[1])
        for correction in ("none", "bias_field", *N4_LEVEL_COUNTS):
            seconds, labels = time_call(partial(segment_image, image, correction))
            scores = f1_score(tissues[mask], labels, average=None)  # F1 is the Dice coefficient.
            yield [name, correction, *(f"{score:.3f}" for score in scores), format_number(seconds)]


def correct_with_n4(image: np.ndarray, mask: np.ndarray, level_count: int) -> np.ndarray:
    import SimpleITK

    volumes = [SimpleITK.GetImageFromArray(a) for a in (image.astype("f4"), mask.astype("u1"))]
    n4 = SimpleITK.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([50] * level_count)
    n4.Execute(*(SimpleITK.Shrink(volume, [N4_SHRINK_FACTOR] * 3) for volume in volumes))
    return image / np.exp(SimpleITK.GetArrayFromImage(n4.GetLogBiasFieldAsImage(volumes[0])))


def make_phantom(side: int) -> tuple[np.ndarray, np.ndarray | None]:
    rng = np.random.default_rng(0)
    true_labels = gaussian_filter(rng.normal(size=(side, side, N_SEGMENTS)), (20, 20, 0)).argmax(
        axis=2
    )
    return np.eye(N_SEGMENTS, 3)[true_labels] + 0.35 * rng.normal(size=(side, side, 3)), true_labels


def load_photograph(side: int) -> tuple[np.ndarray, np.ndarray | None]:
    photo = load_sample_image("china.jpg")
    factor = side / np.sqrt(photo[..., 0].size)
    return zoom(photo.astype(float), (factor, factor, 1), order=1), None


def _compare_fits(image: np.ndarray, true_labels: np.ndarray | None, options: Options) -> Row:
    def format_error_rate(labels: np.ndarray) -> str:
        if true_labels is None:
            return EMPTY_CELL
        return f"{1 - sc.accuracy(true_labels.ravel(), labels.ravel()).one_to_one:.2%}"

    seconds, labels = time_call(lambda: sc.Segmenter(N_SEGMENTS, progress=False).fit_predict(image))
    softcount_cells = [format_number(seconds), format_error_rate(labels)]
    if skip_reason := options.get_skip_reason("scikit-learn"):
        return [*softcount_cells, skip_reason]
    peer = GaussianMixture(N_SEGMENTS, random_state=0)
    peer_seconds, labels = time_call(lambda: peer.fit_predict(image.reshape(-1, 3)))
    return [
        *softcount_cells,
        format_number(peer_seconds),
        format_error_rate(labels),
        *format_minimum_target(peer_seconds / seconds, 1),
    ]
