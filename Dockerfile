# Any image with Python 3.11 or newer and its venv module will do. Both stages must use the same one.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
# Any of: archive aws azure notify
ARG EXTRAS=""
WORKDIR /source
COPY requirements requirements
RUN python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install --no-cache-dir --require-hashes -r requirements/build.txt \
    && python3 -m venv --without-pip /opt/caretaker \
    && for lock in runtime ${EXTRAS}; do \
        /opt/tools/bin/pip --python /opt/caretaker/bin/python install --no-cache-dir --require-hashes \
            -r "requirements/${lock}.txt" || exit 1; \
    done
COPY pyproject.toml README.md ./
COPY app app
RUN /opt/tools/bin/hatchling build -t wheel \
    && /opt/tools/bin/pip --python /opt/caretaker/bin/python install --no-cache-dir --no-deps dist/*.whl

FROM ${BASE_IMAGE}
COPY --from=build /opt/caretaker /opt/caretaker
ENV PATH=/opt/caretaker/bin:${PATH} PYTHONUNBUFFERED=1 CARETAKER_LISTEN=:8080
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["caretaker"]
CMD ["serve"]
