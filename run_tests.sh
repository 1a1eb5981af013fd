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

# These can't share our environment: see tests/support/installed_apart.py.
export FOLDPACK_TEST_ORACLES="${FOLDPACK_VENV:-$foldpack_root/.venv}/oracles"
if [ ! -d "$FOLDPACK_TEST_ORACLES/official" ] || [ ! -d "$FOLDPACK_TEST_ORACLES/iterstrat" ]; then
    python -m pip install --quiet --no-deps --upgrade --target "$FOLDPACK_TEST_ORACLES" \
        tf-models-official==2.20.0 iterative-stratification==0.1.9 >&2
fi
if [ ! -d "$FOLDPACK_TEST_ORACLES/pandas2/pandas" ]; then
    python -m pip install --quiet --no-deps --upgrade --target "$FOLDPACK_TEST_ORACLES/pandas2" \
        'pandas==2.2.*' pytz tzdata >&2
fi

cd "$foldpack_root"
# Under PYTHONDONTWRITEBYTECODE, each of the tests' child processes would compile these again.
python -m compileall -q pipeline transforms planning records
# The files are left in their order, since tests/conftest.py puts the slow ones first.
# Tests wait for servers and child processes, so there is one more process than there are cores.
NO_GCE_CHECK=true exec pytest --numprocesses "$(($(getconf _NPROCESSORS_ONLN) + 1))" --maxprocesses 4 \
    --dist loadfile --no-loadscope-reorder "$@"
