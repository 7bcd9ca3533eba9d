"""Fixtures for the real servers. Each starts once for a test session, when first asked for.

A test that stops or restarts a server starts one of its own: `with Redis() as server`.
"""

import os

import pytest

from tests.services.programs import Missing, program
from tests.services.servers import Postgres, RabbitMQ, Redis, Temporal


def need(name):
    """Return a program's path. If it cannot be had, fail in CI and skip elsewhere."""
    try:
        return program(name)
    except Missing as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def redis_url():
    need("redis-server")
    with Redis() as server:
        yield server.url


@pytest.fixture(scope="session")
def rabbitmq_url():
    need("rabbitmq-server")
    with RabbitMQ() as server:
        yield server.url


@pytest.fixture(scope="session")
def temporal_url():
    need("temporal")
    with Temporal() as server:
        yield server.url


@pytest.fixture(scope="session")
def postgres():
    need("postgres")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database for each test."""
    return postgres.new_database()


@pytest.fixture(scope="session")
def chromium_path():
    return need("chromium")


@pytest.fixture(scope="session")
def node_path():
    return need("node")


@pytest.fixture(scope="session")
def llama_server_path():
    return need("llama-server")
