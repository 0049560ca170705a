"""Queries about the cluster as a whole, and its hosts."""

from typing import Any

import sqlalchemy as sa

from jobyard.model.accounts import BUILT_IN_ADMIN, Group, User
from jobyard.model.cluster import Cluster, Host, OpenProblem
from jobyard.model.names import DEFAULT_GROUP
from jobyard.model.timestamps import Micros
from jobyard.store.queries.base import Queries, columns_of
from jobyard.store.schema.core_tables import cluster, config_files, groups, hosts, problems, users

_CLUSTER = sa.select(*columns_of(Cluster, cluster))
_NEXT_GENERATION = (
    sa.update(cluster).values(generation=cluster.c.generation + 1).returning(cluster.c.generation)
)
_HOSTS = sa.select(*columns_of(Host, hosts)).order_by(hosts.c.name)


class ClusterQueries(Queries):
    def create(self, timezone: str) -> None:
        if self._first(Cluster, _CLUSTER) is None:
            first = Cluster(
                1, timezone, defaults={}, ignore=[], paused_until=0, queue_position=0, key_id=None
            )
            self._put(cluster, [{"id": 1} | vars(first)])
            self._put(groups, [vars(Group(DEFAULT_GROUP, trusted=True))])
            self._put(users, [vars(User(BUILT_IN_ADMIN, admin=True))])

    def get(self) -> Cluster:
        return Cluster(*self._db.execute(_CLUSTER).one())

    def update(self, **values: Any) -> None:
        self._db.execute(sa.update(cluster), values)

    def next_generation(self) -> int:
        generation: int = self._db.execute(_NEXT_GENERATION).scalar_one()
        return generation

    def config_files(self) -> dict[str, tuple[str, dict[str, Micros]]]:
        """Each host's last good jobyard.toml, and when each entry in it was last edited."""
        return {source: (text, edited) for source, text, edited in self._db.execute(sa.select(config_files))}

    def put_config_file(self, source: str, text: str, edited: dict[str, Micros]) -> None:
        self._put(config_files, [{"source": source, "text": text, "edited": edited}])

    def delete_config_file(self, source: str) -> None:
        self._db.execute(sa.delete(config_files).where(config_files.c.source == source))

    def problems(self) -> list[OpenProblem]:
        return self._all(
            OpenProblem, sa.select(*columns_of(OpenProblem, problems)).order_by(problems.c.since)
        )

    def put_problem(self, problem: OpenProblem) -> bool:
        """Returns whether it is news."""
        known = self._db.scalar(sa.select(problems.c.message).where(problems.c.key == problem.key))
        if known != problem.message:
            self._put(problems, [vars(problem)])
        return bool(known != problem.message)

    def clear_problem(self, key: str) -> bool:
        """Returns whether there was one."""
        return self._db.execute(sa.delete(problems).where(problems.c.key == key)).rowcount > 0


class HostQueries(Queries):
    def all(self) -> list[Host]:
        return self._all(Host, _HOSTS)

    def put(self, host: Host) -> None:
        self._put(hosts, [vars(host) | {"workers": []}])

    def update(self, host_id: str, **values: Any) -> None:
        self._db.execute(sa.update(hosts).where(hosts.c.id == host_id), values)

    def delete(self, name: str) -> None:
        self._db.execute(sa.delete(hosts).where(hosts.c.name == name))

    def workers(self) -> dict[str, list[dict[str, Any]]]:
        """What each host last said of its workers."""
        return dict(self._db.execute(sa.select(hosts.c.name, hosts.c.workers)).all())
