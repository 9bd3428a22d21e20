"""Quantities, and what a pod takes from its node."""

import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

from rubick_opt.integrations.importing.snapshot import Amounts
from rubick_opt.integrations.kubernetes.objects import Container, PodSpec, Quantities, Resources
from rubick_opt.problem.errors import InstanceError

GPUS = ("nvidia.com/gpu", "amd.com/gpu")
IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")  # an instance has these in GB, as memory_gb

_QUANTITY = re.compile(r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE]([-+]?\d\d?)|([KMGTPE])i|([numkMGTPE]?))", re.ASCII)
_POWERS = dict(zip(("n", "u", "m", "", "k", "M", "G", "T", "P", "E"), range(-9, 19, 3)))
_LARGEST = Fraction(2**63 - 1)  # Kubernetes' own cap


@lru_cache(4096)
def quantity(written: str | float) -> Fraction:
    if not (match := _QUANTITY.fullmatch(str(written))):
        raise InstanceError(f"expected a quantity such as 8, 500m or 64Gi, got {written!r}")
    number, exponent, binary, decimal = match.groups()
    if binary:
        scale = Fraction(1024) ** ("KMGTPE".index(binary) + 1)
    else:
        scale = Fraction(10) ** (int(exponent) if exponent else _POWERS[decimal])
    return min(Fraction(number) * scale, _LARGEST)


@lru_cache(4096)
def _amount(name: str, written: str | float) -> tuple[str, float]:
    try:
        amount = quantity(written)
    except InstanceError as error:
        raise InstanceError(f"{name}: {error}") from None
    if name.startswith(IN_BYTES):
        return f"{name}_gb", float(amount / 2**30)
    return "gpu" if name in GPUS else name, float(amount)


def amounts_of(quantities: Quantities) -> Amounts:
    amounts: Amounts = {}
    for item in quantities.items():
        name, amount = _amount(*item)
        if amount:
            amounts[name] = amounts.get(name, 0) + amount
    return amounts


def _requested(resources: Resources | None) -> Amounts:
    """A limit stands for a request that is not stated."""
    return amounts_of(resources.limits | resources.requests) if resources else {}


def add(total: Amounts, amounts: Amounts) -> Amounts:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount
    return total


def pod_needs(spec: PodSpec) -> Amounts:
    """As the scheduler counts: init containers run one by one, beside the sidecars that started before them."""
    total: Amounts = {}
    peaks = []
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            _add_lasting(total, container)
        else:
            peaks.append(add(_requested(container.resources), total))
    for container in spec.containers:
        _add_lasting(total, container)
    for peak in peaks:
        total |= {name: amount for name, amount in peak.items() if amount > total.get(name, 0)}
    if spec.resources:
        total |= amounts_of(spec.resources.requests)
    total["pods"] = 1.0
    return add(total, amounts_of(spec.overhead)) if spec.overhead else total


def _add_lasting(total: Amounts, container: Container) -> None:
    add(total, _requested(container.resources))
    for port in container.ports or ():
        if port.host_port:  # a node has one of each
            total[f"port/{port.host_port}"] = 1.0


def gpu_resources(specs: Iterable[PodSpec]) -> list[str]:
    """Which vendors' GPUs the pods ask for."""
    found = set()
    for spec in specs:
        for container in spec.containers + spec.init_containers:
            stated = container.resources.limits | container.resources.requests if container.resources else {}
            found.update([name for name in GPUS if name in stated and quantity(stated[name])])
    return sorted(found)
