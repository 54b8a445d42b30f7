FROM python:3.12.8-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/amends \
    && /opt/amends/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.12.8-slim-bookworm
COPY --from=build /opt/amends /opt/amends
ENV PATH=/opt/amends/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home amends && install -d -o amends /project
USER amends
# Where amends.toml and your compensators go.
WORKDIR /project
ENTRYPOINT ["amends"]
CMD ["worker"]
