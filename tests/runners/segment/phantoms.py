"""Made-up scans, the same on every machine."""

import nibabel as nib
import numpy as np


def blobs(shape, seed=0, count=30):
    """Smooth, lopsided values from 0 to 1 inside an ellipsoid, and zero around it."""
    random = np.random.RandomState(seed)
    z, y, x = np.ix_(*(np.linspace(-1, 1, n) for n in shape))
    values = np.zeros(shape)
    for _ in range(count):
        (a, b, c), width = random.uniform(-0.9, 0.9, 3), random.uniform(0.15, 0.45)
        distance = ((z - a) ** 2 + (y - b) ** 2 + (x - c) ** 2) / width**2
        values += random.uniform(-1, 1) * (np.exp(-distance) + 0.4 * (distance < 0.5))
    values = 0.05 + 0.95 * (values - values.min()) / np.ptp(values)
    return values * (((z - 0.05) / 0.9) ** 2 + (y / 0.95) ** 2 + ((x + 0.1) / 0.85) ** 2 < 1)


def affine(spacing=(1, 1, 1), codes="RAS"):
    matrix = np.eye(4)
    matrix[:3, :3] = 0
    for axis, (world, sign) in enumerate(nib.orientations.axcodes2ornt(codes)):
        matrix[int(world), axis] = sign * spacing[axis]
    matrix[:3, 3] = -31, 12.5, 40
    return matrix


def image(array, spacing=(1, 1, 1), codes="RAS"):
    made = nib.Nifti1Image(array, affine(spacing, codes))
    made.set_qform(made.affine, code=1)
    return made


def mri(shape=(40, 36, 30), spacing=(1, 1, 1), codes="RAS", seed=0):
    return image(np.round(blobs(shape, seed) * 900).astype(np.int16), spacing, codes)


def ct(shape=(40, 36, 30), spacing=(1, 1, 1), codes="RAS", seed=0):
    values = blobs(shape, seed)
    units = np.where(values > 0, values * 500 - 220, -1000)
    return image(np.round(units).astype(np.int16), spacing, codes)


def saved(path, made):
    path.parent.mkdir(parents=True, exist_ok=True)
    made.to_filename(path)
    return path


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def least_dice(found, expected):
    """The lowest Dice of any label that either has. It is 1 only if they are equal."""
    pairs = [(found == label, expected == label) for label in np.union1d(found, expected)]
    return min(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs)
