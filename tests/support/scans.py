"""Makes 16-bit files with OpenCV and tifffile, and DICOM files with pydicom."""

import io

import cv2
import numpy as np
import pydicom
import tifffile
from pydicom import uid

from tests.support.pictures import scene

PATIENT = "Winterbottom^Zebedee"


def values(seed=0, channels=1, top=4095, size=(40, 30)):
    """H×W×C, with black and white in it, and detail in the lowest bits."""
    coarse = scene(*size, seed)[:, :, :channels] / 255
    found = (coarse * top + np.random.default_rng(seed).random(coarse.shape) * 16).astype(np.uint16)
    found[0, 0], found[0, 1] = 0, top
    return found


def png(pixels):
    order = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[2]]
    return cv2.imencode(".png", pixels[:, :, order])[1].tobytes()


def from_png(data):
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return np.atleast_3d(pixels)[:, :, ::-1]


def tiff(pixels, **settings):
    tifffile.imwrite(file := io.BytesIO(), np.squeeze(pixels), **settings)
    return file.getvalue()


def item(**tags):
    found = pydicom.Dataset()
    for name, value in tags.items():
        setattr(found, name, value)
    return found


def dicom(pixels, kind="MONOCHROME2", bits=12, syntax=None, **tags):
    file = item(PatientName=PATIENT, SOPClassUID=uid.SecondaryCaptureImageStorage)
    file.SOPInstanceUID = "1.2.3"
    file.set_pixel_data(np.squeeze(pixels), kind, bits, generate_instance_uid=False)
    file.update(item(**tags))
    if syntax == uid.RLELossless:
        file.compress(syntax, generate_instance_uid=False)
    elif syntax:
        file.file_meta.TransferSyntaxUID = syntax
    file.save_as(saved := io.BytesIO(), enforce_file_format=True)
    return saved.getvalue()
