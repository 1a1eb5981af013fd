# One image for Dataflow's workers and for the Flex Template's launcher, so that both have the
# same libraries. From the repository's root: docker build --file deploy/Dockerfile .
ARG BEAM=2.78.0

FROM apache/beam_python3.11_sdk:${BEAM} AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:latest AS launcher

FROM python:3.11-slim
ARG BEAM
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

COPY setup.py pyproject.toml README.md /source/
COPY pipeline /source/pipeline
COPY transforms /source/transforms
COPY planning /source/planning
COPY records /source/records
# The SDK must be of the same release as the boot program above.
RUN pip install --no-cache-dir "apache-beam[gcp]==${BEAM}" "/source[audit,dicom,heic]" \
    && pip check \
    && rm -r /source

COPY deploy/launch.py /template/launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py

# For workers. Dataflow starts the launcher by its own path.
ENTRYPOINT ["/opt/apache/beam/boot"]
