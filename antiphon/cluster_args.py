"""Settings of the replicas that Ray Serve runs."""

from dataclasses import dataclass

from antiphon import flags
from antiphon.errors import StartupError
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class ClusterArgs:
    data_parallel_size: int = option(1, "replicas of the server; above 1 they run on Ray", least=1)
    max_replicas: int | None = option(
        None, "let Ray add replicas up to this many, and take them away again", least=1
    )
    target_ongoing_requests: float = option(
        8.0, "sessions and requests for each replica, which --max-replicas aims at", least=0.1
    )
    replica_cpus: int | None = option(
        None,
        "cores for each replica (default: an equal share of this machine, or 2 in a cluster)",
        least=1,
    )

    def __post_init__(self) -> None:
        flags.check(self)
        if self.most < self.data_parallel_size:
            raise StartupError(
                f"max_replicas must be at least data_parallel_size, {self.data_parallel_size}"
            )

    @property
    def most(self) -> int:
        return self.max_replicas or self.data_parallel_size

    @property
    def wanted(self) -> bool:
        return self.data_parallel_size > 1 or self.max_replicas is not None
