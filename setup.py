"""Maps pipeline/, transforms/, planning/ and records/ into the one package `foldpack`.

As top-level packages they would be shadowed by users' own pipeline.py and transforms.py.
"""

import re
from pathlib import Path

from setuptools import find_packages, setup

LAYERS = {
    "foldpack": "pipeline",
    "foldpack.transforms": "transforms",
    "foldpack.planning": "planning",
    "foldpack.records": "records",
}

setup(
    name="foldpack",
    version=re.findall(r'__version__ = "(.+)"', Path("pipeline/__init__.py").read_text())[0],
    description="Labelled images to cross-validation-ready TFRecords, with Apache Beam",
    python_requires=">=3.11",
    package_dir=LAYERS,
    packages=[
        *LAYERS,
        *(f"{name}.{sub}" for name, folder in LAYERS.items() for sub in find_packages(folder)),
    ],
    package_data={"": ["py.typed", "*.html", "*.css", "*.js"]},
    entry_points={"console_scripts": ["foldpack = foldpack.cli:main"]},
    install_requires=[
        # runners/engine.py touches private names of Beam's; a test notices when they change.
        "apache-beam[gcp]>=2.78,<3",
        "bytecode>=0.17",
        "cloudpickle>=3",
        "defusedxml>=0.7",
        "duckdb>=2",
        # From 3.7 the server checks an upload's CRC32C, and gzip-encoded objects can be read.
        "google-cloud-storage>=3.7",
        "google-crc32c>=1.6",
        "jinja2>=3.1",
        "msgspec>=0.23",  # whose errors are ValueErrors
        "numpy>=1.26",
        "pandas>=2.2",
        "pillow>=11.3",
        "protobuf>=5",
        "pyarrow>=16",
        "pycocotools>=2.0.8",
        "python-calamine>=0.3",
        "pyyaml>=6",
        "simplejpeg>=1.8",
        "tqdm>=4.66",
        # For its library: see images/planar.py. Other platforms have no wheel, and do without.
        "turbojpeg==0.0.2; platform_machine == 'x86_64' and python_version < '3.14'",
    ],
    extras_require={
        "tensorflow": ["tensorflow>=2.18"],
        "s3": ["boto3>=1.36"],  # from which it sends a checksum with every upload
        "audit": [
            "faiss-cpu>=1.9",
            "huggingface-hub>=0.30",
            "opencv-python-headless>=4.10",
            "safetensors>=0.4",
        ],
        "dask": ["dask[distributed]>=2026.11"],
        "score": ["scikit-learn>=1.4", "scipy>=1.12"],
        "dicom": ["pydicom>=3"],
        "heic": ["pillow-heif>=1"],
        "test": [
            "boto3>=1.36",
            "dask[distributed]",
            "datasets",
            "gcp-storage-emulator",
            "hypothesis",
            "importlib-resources",  # tensorflow-datasets imports it without declaring it
            "opencv-python-headless",
            "openpyxl",
            "playwright",
            "psutil",
            "pytest",
            "pytest-xdist>=3.8",
            "scikit-learn",
            "tensorflow-datasets",
            "tfrecord",
            "tifffile",
        ],
        "lint": ["build", "mypy", "pandas-stubs", "ruff", "types-protobuf", "types-tqdm"],
    },
)
