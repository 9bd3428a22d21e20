"""Two racks with a power cap, and jobs for them."""

from support import job, node

RACKS = [node(name, 4, rack=name[0]) for name in ("a1", "a2", "b1", "b2")]
POWER = {"name": "power", "resource": "watts", "per": "rack", "at_most": 1000}


def drawing(name, watts, on=None, **fields):
    entry = job(name, 1, on, **fields)
    entry["plans"][0]["workers"][0]["resources"]["watts"] = watts
    return entry


def gang(on=None, workers=2, span="rack"):
    entry = job("gang", 1, on, count=4)
    entry["plans"][0]["workers"][0]["segment"] = {"workers": workers, "span": span}
    return entry
