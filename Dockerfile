FROM python:3.15-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY . .
# uv reads the versions to hold from constraint-dependencies in pyproject.toml.
RUN uv venv /opt/tidings && uv pip install --python /opt/tidings --no-cache --compile-bytecode ".[apprise]"

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin tidings
COPY --from=build /opt/tidings /opt/tidings
WORKDIR /app
# Plain `alembic upgrade head` finds the migrations through this file.
COPY --chown=10001 pyproject.toml .
ENV PATH=/opt/tidings/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 8000
CMD ["tidings", "gateway", "--host", "0.0.0.0", "--port", "8000"]
