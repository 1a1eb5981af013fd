#!/usr/bin/env bash
# Builds the image with Cloud Build, and writes the Flex Template that launches it.
set -euo pipefail

if (($# != 3)) || [[ $3 != gs://*/* ]]; then
  cat >&2 <<'END'
usage: deploy/build_template.sh PROJECT IMAGE TEMPLATE

  deploy/build_template.sh my-project us-central1-docker.pkg.dev/my-project/my-repository/foldpack \
      gs://my-bucket/templates/foldpack.json

IMAGE is in an existing Artifact Registry repository. Without a tag, it gets the time as one.
END
  exit 2
fi
project=$1 image=$2 template=$3
# Workers pull the image by name, so a name that moved could give a running job other libraries.
[[ ${image##*/} == *:* ]] || image+=":$(date -u +%Y%m%d-%H%M%S)"

if ! command -v gcloud >/dev/null; then
  echo "error: gcloud isn't installed: see https://cloud.google.com/sdk/docs/install" >&2
  exit 1
fi

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/environment.sh
source "$checkout/scripts/environment.sh"

# Only the code is uploaded, whatever data lies in the checkout.
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
tar -C "$checkout" --exclude __pycache__ -cf - \
  setup.py pyproject.toml README.md pipeline transforms planning records deploy/launch.py |
  tar -C "$context" -xf -
{
  cat "$checkout/deploy/Dockerfile"
  echo "ENV FOLDPACK_IMAGE=$image"
} >"$context/Dockerfile"
python "$checkout/deploy/metadata.py" >"$context/metadata.json"

gcloud builds submit "$context" --project "$project" --tag "$image"
gcloud dataflow flex-template build "$template" --project "$project" --image "$image" \
  --sdk-language PYTHON --metadata-file "$context/metadata.json"
