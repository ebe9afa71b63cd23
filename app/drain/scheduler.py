"""Whether a replacement pod would fit somewhere: a small model of the scheduler's filters."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import chain, compress, islice, tee

from app.cache.records.nodes import Node, Taint
from app.cache.records.pods import NodeSelectorTerm, Placement, Pod
from app.cache.records.storage import Volume

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")

_Terms = tuple[NodeSelectorTerm, ...]
_ByLabel = dict[str | None, dict[str | None, list[Node]]]  # by key, then by value


class NodeUsage:
    """What the pods on each node request, kept current so that no plan has to add up the cluster."""

    def __init__(self) -> None:
        self.by_node: dict[str, Counter[str]] = {}

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.node, old.phase, old.demand) == (new.node, new.phase, new.demand):
            return
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.node and not pod.finished:
                used = self.by_node.get(pod.node) or self.by_node.setdefault(pod.node, Counter())
                for resource, amount in pod.demand:
                    used[resource] += sign * amount
                if not used["pods"]:
                    del self.by_node[pod.node]


def tolerates(placement: Placement, taint: Taint) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
        for toleration in placement.tolerations
    )


def accepts(node: Node, placement: Placement) -> bool:
    return (
        node.ready
        and (not node.cordoned or tolerates(placement, CORDON))
        and placement.node_selector.items() <= node.labels.items()
        and all(taint.effect == "PreferNoSchedule" or tolerates(placement, taint) for taint in node.taints)
        and matches(node, placement.node_terms)
    )


def matches(node: Node, terms: _Terms) -> bool:
    return not terms or any(_satisfies(node, term) for term in terms)


def _satisfies(node: Node, term: NodeSelectorTerm) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)  # an empty term matches no node
        and all(requirement.matches(node.labels) for requirement in term.match_expressions)
        and all(requirement.matches({"metadata.name": node.name}) for requirement in term.match_fields)
    )


class OpenNodes:
    """The nodes that could take a pod as things stand. Many forecasts share one search for each shape of pod."""

    def __init__(self, nodes: list[Node], usage: NodeUsage) -> None:
        self._nodes = nodes
        self._usage = usage
        self._found: dict[object, tuple[Placement, Iterator[Node]]] = {}
        self._free: dict[str, list[int]] = {}  # by resource, for each node
        self._several_accept: dict[int, bool] = {}  # by placement
        self.by_label: _ByLabel = {}

    def __call__(self, pod: Pod) -> Iterator[Node]:
        shape = id(pod.placement), pod.demand
        placement, found = self._found.get(shape) or (pod.placement, self._search(pod))
        unread, copy = tee(found)
        self._found[shape] = placement, unread  # with the placement, so that its id is not used again
        return copy

    def several_accept(self, pod: Pod) -> bool:
        """Whether, room aside, a node would take the pod whichever one is drained."""
        if (key := id(pod.placement)) not in self._several_accept:
            accepting = (node for node in self._nodes if accepts(node, pod.placement))
            self._several_accept[key] = len(list(islice(accepting, 2))) == 2
        return self._several_accept[key]

    def _search(self, pod: Pod) -> Iterator[Node]:
        enough = [map(amount.__le__, self._free_amounts(name)) for name, amount in pod.demand]
        roomy = compress(self._nodes, map(all, zip(*enough, strict=True)))
        return (node for node in roomy if accepts(node, pod.placement))

    def _free_amounts(self, resource: str) -> list[int]:
        if resource not in self._free:
            used = self._usage.by_node
            self._free[resource] = [
                node.offers(resource) - used.get(node.name, _NOTHING)[resource] for node in self._nodes
            ]
        return self._free[resource]


class SchedulerModel:
    """The free room outside the nodes being drained, as replacements take it. Use it without awaiting."""

    def __init__(
        self,
        nodes: Iterable[Node],
        usage: NodeUsage,
        draining: Container[str],
        pinned_volumes: Callable[[Pod], list[Volume]] = lambda _: [],
        open_nodes: OpenNodes | None = None,
    ) -> None:
        self._open_nodes = open_nodes
        self._pinned_volumes = pinned_volumes
        self._nodes = nodes
        self._usage = usage
        self._draining = draining
        self._taken: dict[str, Counter[str]] = {}
        # Room only shrinks, so the search for each shape of pod goes on from where it last succeeded.
        self._searches: dict[object, tuple[Node | None, Iterator[Node]]] = {}
        self._has_open_node: dict[object, bool] = {}
        self._by_label: _ByLabel = open_nodes.by_label if open_nodes else {}

    def place(self, pod: Pod, *, same_volumes: bool = True) -> bool:
        """Place a pod like this one on the first node that fits it."""
        pins = tuple(volume.node_terms for volume in self._pinned_volumes(pod)) if same_volumes else ()
        shape = (id(pod.placement), pod.demand, pins)
        node, rest = self._searches.get(shape) or (None, self._worth_trying(pod, pins))
        if node is None or not self._has_room(node, pod):
            node = next((other for other in rest if self._fits(other, pod)), None)
        self._searches[shape] = node, rest
        if node is not None:
            self._taken.setdefault(node.name, Counter()).update(dict(pod.demand))
        return node is not None

    def volumes_in_the_way(self, pod: Pod) -> list[Volume]:
        """Its volumes that no open node can mount, however much room that has."""
        return [each for each in self._pinned_volumes(pod) if not self.has_open_node(pod, each.node_terms)]

    def has_open_node(self, pod: Pod, terms: _Terms = ()) -> bool:
        """Whether any node that matches the terms would take the pod if it had the room."""
        key = id(pod.placement), terms
        if key not in self._has_open_node:
            self._has_open_node[key] = any(self._is_open(node, pod) for node in self._able_to_mount([terms]))
        return self._has_open_node[key]

    def _worth_trying(self, pod: Pod, pins: Sequence[_Terms]) -> Iterator[Node]:
        return self._open_nodes(pod) if self._open_nodes and not pins else self._able_to_mount(pins)

    def _able_to_mount(self, pins: Sequence[_Terms]) -> Iterator[Node]:
        """Each local volume names another node, and a search of all nodes for each would take seconds."""
        narrowed = (chain.from_iterable(map(self._candidates, terms)) for terms in pins if terms)
        nodes = next(narrowed, self._nodes)
        return (node for node in nodes if all(matches(node, terms) for terms in pins))

    def _candidates(self, term: NodeSelectorTerm) -> Iterable[Node]:
        wanted = [(each.key, each) for each in term.match_expressions]
        found = [
            [node for value in requirement.values for node in self._indexed(key).get(value, ())]
            for key, requirement in (*wanted, *((None, each) for each in term.match_fields))
            if requirement.operator == "In"
        ]
        found.sort(key=len)
        return found[0] if found else self._nodes

    def _indexed(self, label: str | None) -> dict[str | None, list[Node]]:
        """The nodes by the value of a label. With no label, by name."""
        if label not in self._by_label:
            index = self._by_label[label] = {}
            for node in self._nodes:
                index.setdefault(node.labels.get(label) if label else node.name, []).append(node)
        return self._by_label[label]

    def _is_open(self, node: Node, pod: Pod) -> bool:
        return node.name not in self._draining and accepts(node, pod.placement)

    def _fits(self, node: Node, pod: Pod) -> bool:
        return self._is_open(node, pod) and self._has_room(node, pod)

    def _has_room(self, node: Node, pod: Pod) -> bool:
        used, taken = self._usage.by_node.get(node.name, _NOTHING), self._taken.get(node.name, _NOTHING)
        return all(used[name] + taken[name] + amount <= node.offers(name) for name, amount in pod.demand)


_NOTHING: Counter[str] = Counter()
