# From the project's root:
#
#   docker build -f deploy/Dockerfile -t pidd-serve .

FROM python:3.12-slim-bookworm AS build
# Such as "[model,acp]".
ARG EXTRAS=""
COPY pyproject.toml README.md /src/
COPY pidd_serve /src/pidd_serve
RUN python -m venv /opt/pidd-serve && /opt/pidd-serve/bin/pip install --no-cache-dir "/src${EXTRAS}"

FROM python:3.12-slim-bookworm
# git and curl are for agents' commands, and curl for the health check too.
# Debian keeps one version of a package, so a pinned one would soon stop building.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home pidd && install -d -o pidd -g pidd -m 700 /data
COPY --from=build /opt/pidd-serve /opt/pidd-serve
COPY --chmod=755 deploy/entrypoint.sh /opt/pidd-serve/bin/entrypoint
COPY --chmod=755 deploy/healthcheck.sh /opt/pidd-serve/bin/healthcheck
COPY --chmod=755 deploy/move-runs.sh /opt/pidd-serve/bin/move-runs
# This names the token's file, and holds no secret.
# hadolint ignore=DL3064
ENV PATH=/opt/pidd-serve/bin:$PATH PIDD_LISTEN=0.0.0.0:8700 PIDD_TOKEN_FILE=/data/token
USER 10001:10001
VOLUME /data
EXPOSE 8700
HEALTHCHECK --timeout=10s --start-period=2m CMD ["healthcheck"]
# tini reaps the processes that an agent's commands leave behind.
ENTRYPOINT ["tini", "--", "entrypoint"]
# One run. For many, give the container the arguments `host /data`.
CMD ["supervise", "/data/run"]
