"""What a run did, and whether that was enough to mean anything."""

from tests.chaos.faults import FAULTS_PER_RESTART, KINDS, RESTART
from tests.chaos.scene import FATE, FLOOR, NOT_BEFORE, QUOTA, SIZE, annotation, label

# The least work for every hundred faults. A short run rounds down.
LEAST_WORK = {
    "drains succeeded": 30,
    "drains cancelled": 5,
    "drains failed": 5,
    "drains of several nodes": 15,
    "surges": 20,
    "budgeted pods removed": 100,
    "cleanups succeeded": 10,
    "objects reaped": 100,
    "protected objects": 100,
    "StatefulSet pods removed": 20,
}
LEAST_FEATURE_WORK = {
    "maintenances succeeded": 4,
    "maintenances cancelled": 1,
    "actions": 10,
    "trigger episodes": 5,
    "switchovers": 5,
    "drains beside another": 10,
    "objects deleted after notice": 10,
    "objects deleted under an hourly limit": 10,
    "objects deleted by policies": 10,
    "restores succeeded": 5,
    "volumes bound again": 1,
    "messages": 100,
}


def count_work(history, work):
    """By what the observer saw, not by what the service says."""
    surged, protected = set(), set()
    for _, kind, obj, gone, _ in history:
        metadata = obj["metadata"]
        if name := _feature_work(kind, obj, gone):
            work[name] += 1
        if kind == "Deployment" and obj["spec"]["replicas"] > int(label(obj, SIZE)):
            surged.add((metadata["uid"], metadata["generation"]))
        elif label(obj, FATE) == "protected":
            protected.add(metadata["uid"])
        elif gone and label(obj, FLOOR):
            work["budgeted pods removed"] += 1
        elif gone and label(obj, FATE) == "garbage":
            work["objects reaped"] += metadata["name"].startswith("reaped")
            work["objects cleaned up"] += metadata["name"].startswith("swept")
    work["surges"], work["protected objects"] = len(surged), len(protected)
    work["changes observed"] = len(history)


def _feature_work(kind, obj, gone):
    if kind == "Message":
        return "messages"
    if kind == "Action" or (kind == "Job" and gone):
        return "actions"
    if not gone:
        return None
    if label(obj, FLOOR) and label(obj, "statefulset.kubernetes.io/pod-name"):
        return "StatefulSet pods removed"
    if annotation(obj, NOT_BEFORE):
        return "objects deleted after notice"
    if label(obj, QUOTA):
        return "objects deleted under an hourly limit"
    return "objects deleted by policies" if label(obj, "policy") else None


def shortfalls(ledger, faults):
    wanted = LEAST_WORK | (LEAST_FEATURE_WORK if ledger.whole else {})
    least = {name: count * faults // 100 for name, count in wanted.items()}
    least |= {"replicas upgraded": 2} if ledger.whole else {}
    least |= dict.fromkeys(KINDS, faults // (2 * len(KINDS)))
    least |= {RESTART: faults // FAULTS_PER_RESTART, "faults": max(faults, len(KINDS))}
    counts = {"faults": ledger.faults.total(), **ledger.faults, **ledger.work}
    return [
        f"{name}: {counts.get(name, 0)}, of at least {count}"
        for name, count in least.items()
        if counts.get(name, 0) < count
    ]


def summary(ledger, faults):
    def rows(counter):
        return [f"{count:6}  {name}" for name, count in sorted(counter.items())]

    lines = [
        f"Faults that hit: {ledger.faults.total()} ({ledger.missed} more met nothing)",
        *rows(ledger.faults),
    ]
    lines += [f"Operations accepted: {len(ledger.orders)}", *rows(ledger.work)]
    lines += [f"Too few {shortfall}" for shortfall in shortfalls(ledger, faults)]
    lines += [f"In the first release: {each:.200}" for each in ledger.of_first_release]
    lines += [f"Violations: {len(ledger.violations)}", *(f"  {each}" for each in ledger.violations)]
    return "\n".join(lines)
