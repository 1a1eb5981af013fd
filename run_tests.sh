#!/usr/bin/env bash
# Sets up, then runs the tests. Arguments go to pytest.
set -euo pipefail
FOLDPACK_EXTRAS=tensorflow,audit,dicom,heic,test,lint
source "$(dirname "${BASH_SOURCE[0]}")/scripts/environment.sh"

# The S3 tests start MinIO, which PyPI doesn't have and conda-forge does.
minio="${FOLDPACK_VENV:-$foldpack_root/.venv}/minio"
if ! command -v minio >/dev/null && [ ! -x "$minio/bin/minio" ]; then
    if conda="$(command -v micromamba || command -v mamba || command -v conda)"; then
        "$conda" create --quiet --yes --prefix "$minio" --override-channels -c conda-forge minio-server >&2
    else
        echo "warning: the S3 tests need minio, or micromamba or conda to install it" >&2
    fi
fi

# Model Garden's decoders read the presets. Its dependencies would replace our TensorFlow.
export FOLDPACK_TEST_GARDEN="${FOLDPACK_VENV:-$foldpack_root/.venv}/garden"
if [ ! -d "$FOLDPACK_TEST_GARDEN/official" ]; then
    python -m pip install --quiet --no-deps --target "$FOLDPACK_TEST_GARDEN" tf-models-official==2.20.0 >&2
fi

cd "$foldpack_root"
NO_GCE_CHECK=true exec pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
