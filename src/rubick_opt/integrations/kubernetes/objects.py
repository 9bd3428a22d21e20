"""The fields that we read of Kubernetes' objects. The decoder skips all others, which is what makes it quick."""

from datetime import datetime
from typing import Annotated, Any

import msgspec

Quantities = dict[str, str | int | float]
_Moment = Annotated[datetime, msgspec.Meta(tz=True)]

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class Owner(_Part):
    kind: str = ""
    name: str = ""


class Metadata(_Part):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: _Moment | None = None
    deletion_timestamp: _Moment | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Owner] | None = None


class Taint(msgspec.Struct, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(msgspec.Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Condition(_Part):
    type: str = ""
    status: str = ""


class NodeSpec(_Part):
    unschedulable: bool = False
    taints: list[Taint] | None = None


class NodeStatus(_Part):
    allocatable: Quantities = {}
    conditions: list[Condition] = []


class Node(_Part):
    metadata: Metadata
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


class Resources(_Part):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(_Part):
    host_port: int = 0


class Container(_Part):
    resources: Resources | None = None
    restart_policy: str = ""
    ports: list[Port] | None = None


class Claim(_Part):
    claim_name: str


class Volume(_Part):
    name: str = ""
    persistent_volume_claim: Claim | None = None
    ephemeral: Any = None


class Requirement(_Part):
    key: str
    operator: str
    values: list[str] | None = None


class Selector(_Part):
    """Of pods by their labels, or one term for nodes."""

    match_labels: dict[str, str] | None = None
    match_expressions: list[Requirement] | None = None
    match_fields: list[Requirement] | None = None


class NodeSelector(_Part):
    node_selector_terms: list[Selector]


class PodTerm(_Part):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespace_selector: Selector | None = None
    namespaces: list[str] | None = None


class NodeAffinity(_Part):
    required: NodeSelector | None = msgspec.field(default=None, name=REQUIRED)


class PodAffinity(_Part):
    required: list[PodTerm] | None = msgspec.field(default=None, name=REQUIRED)


class Affinity(_Part):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class VolumeAffinity(_Part):
    required: NodeSelector | None = None


class Spread(_Part):
    when_unsatisfiable: str = ""


class PodSpec(_Part):
    node_name: str = ""
    containers: list[Container] = []
    init_containers: list[Container] = []
    overhead: Quantities | None = None
    resources: Resources | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] | None = None
    topology_spread_constraints: list[Spread] | None = None
    scheduling_gates: list[Any] | None = None
    resource_claims: list[Any] | None = None
    volumes: list[Volume] | None = None
    priority: int = 0
    active_deadline_seconds: int | None = None

    @property
    def node_terms(self) -> list[Selector] | None:
        """Those of which its node must meet one."""
        own = self.affinity and self.affinity.node_affinity
        return own.required.node_selector_terms if own and own.required else None

    @property
    def attractions(self) -> list[PodTerm]:
        return _terms(self.affinity.pod_affinity) if self.affinity else []

    @property
    def repulsions(self) -> list[PodTerm]:
        return _terms(self.affinity.pod_anti_affinity) if self.affinity else []


def _terms(affinity: PodAffinity | None) -> list[PodTerm]:
    return affinity.required if affinity and affinity.required else []


class PodStatus(_Part):
    phase: str = ""
    start_time: _Moment | None = None


class Pod(_Part):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)


class PodSet(_Part):
    template: Pod
    count: Annotated[int, msgspec.Meta(ge=0)] = 1


class WorkloadSpec(_Part):
    pod_sets: list[PodSet] = []
    queue_name: str = ""
    priority: int = 0
    active: bool = True
    maximum_execution_time_seconds: int | None = None


class Admission(_Part):
    cluster_queue: str = ""


class WorkloadStatus(_Part):
    admission: Admission | None = None
    conditions: list[Condition] = []


class Workload(_Part):
    metadata: Metadata
    spec: WorkloadSpec
    status: WorkloadStatus = msgspec.field(default_factory=WorkloadStatus)


class ResourceQuota(_Part):
    name: str
    nominal_quota: str | int | float = 0
    borrowing_limit: str | int | float | None = None
    lending_limit: str | int | float | None = None


class FlavorQuotas(_Part):
    name: str
    resources: list[ResourceQuota] = []


class ResourceGroup(_Part):
    flavors: list[FlavorQuotas] = []


class Level(_Part):
    node_label: str


class Spec(_Part):
    """Of all the smaller kinds, whose fields do not clash."""

    resource_groups: list[ResourceGroup] = []  # ClusterQueue and Cohort
    cohort_name: str = ""
    cohort: str = ""  # before v1beta2
    parent_name: str = ""
    parent: str = ""  # before v1beta1
    stop_policy: str = "None"
    cluster_queue: str = ""  # LocalQueue
    node_labels: dict[str, str] = {}  # ResourceFlavor
    tolerations: list[Toleration] = []
    levels: list[Level] = []  # Topology
    min_member: int = 0  # PodGroup
    suspend: bool = False  # Job
    volume_name: str = ""  # PersistentVolumeClaim
    node_affinity: VolumeAffinity | None = None  # PersistentVolume


class Other(_Part):
    metadata: Metadata
    spec: Spec = msgspec.field(default_factory=Spec)
