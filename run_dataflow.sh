#!/usr/bin/env bash
# Sets up foldpack, then converts on Google Cloud Dataflow.
set -euo pipefail

usage() {
  cat <<'END'
usage: ./run_dataflow.sh SOURCE --output gs://BUCKET/OUT --project PROJECT --region REGION [options]

  ./run_dataflow.sh gs://my-bucket/train.csv --images gs://my-bucket/train_images \
      --output gs://my-bucket/records --project my-project --region us-central1

Every path must be in a bucket. Log in first: gcloud auth application-default login

  --dry-run    check everything and show the plan; submit nothing
  --no-wait    return once the job is submitted; it still publishes

It takes every option of `foldpack convert --help`, and Beam's, such as --max_num_workers.
FOLDPACK_VENV=/path uses an existing environment. docs/guides/cloud.md covers set-up and roles.
END
}

if (($# == 0)); then
  usage >&2
  exit 2
fi
for argument in "$@"; do
  if [[ $argument == -h || $argument == --help ]]; then
    usage
    exit 0
  fi
done

# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/scripts/environment.sh"
exec foldpack convert --runner DataflowRunner "$@"
