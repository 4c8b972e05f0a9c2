"""Reads the exporter's tables as Prometheus's series.

A series is a row with `name`, `labels`, `delta` and `samples`. A sample is a tuple of its time, its value, its source's
details and, where markers are read, whether it is a staleness marker. The samples are in order. Rows are grouped as
they are stored first, so that the work on names and labels is done once for a series and not for each of its samples.
"""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from noemata.config.metrics import MetricsConfig
from noemata.promql import names, patterns
from noemata.promql.sources import DELTA, FLOATS, TIME, Source, Span
from noemata.promql.tree import NAME, Matcher, Selector
from noemata.promql.vectors import LABELS_TYPE, accepted, fail_if, has_label, not_empty, select, union
from noemata.sql.quoting import identifier, literal, qualified

TARGET_INFO = "target_info"

# By time, and then with the larger value first. Two libraries may send one counter, and taking now one's point and now
# the other's would look like resets. One number sorts much quicker than a tuple.
_ORDER = "bitShiftLeft(toUInt128(p.1), 64) + bitNot(reinterpretAsUInt64(p.2))"
# The same in any order of keys. Unlike a function of the whole Map, it is computed only for the rows that need it.
_RESOURCE_HASH = "arraySum((k, v) -> cityHash64(k, v), mapKeys(ResourceAttributes), mapValues(ResourceAttributes))"
_IDENTIFYING = "['service.name', 'service.namespace', 'service.instance.id']"
_MERGED = (
    "several resources with no service.instance.id send one series at the same time; "
    "put an attribute that tells them apart, such as host.name, in metrics.resource_attributes"
)


@dataclass(frozen=True, slots=True)
class Series:
    sql: str
    # As in `Vector`.
    name: str | None


class Place(NamedTuple):
    """Where a selector's series may be."""

    # A field of `MetricsConfig`.
    table: str
    conditions: tuple[str, ...]


class Tables:
    """A name may be in up to six places, and each adds to the time that ClickHouse plans for.

    With `found`, only those places are read. The query of `search` says which have rows.
    """

    def __init__(self, config: MetricsConfig, found: Container[Place] | None = None) -> None:
        self._config, self._found, self.lookback = config, found, config.lookback
        self._promoted = {names.label_name(key): key for key in sorted(config.resource_attributes, reverse=True)}
        # The places that were asked for where there was a choice, and all the time that they were asked for.
        self._asked: dict[Place, Span] = {}

    def search(self, known: Container[Place]) -> tuple[list[Place], str]:
        """The places that selectors have asked for so far, and a query of the positions of those with a row.

        The query leaves out the `known` ones, and is empty if all are.
        """
        queries = (
            select({"place": str(number)}, table=self._table(place.table), where=[*place.conditions, *span.conditions])
            for number, (place, span) in enumerate(self._asked.items())
            if place not in known
        )
        return list(self._asked), union(f"{query}\nLIMIT 1" for query in queries)

    def series(self, selector: Selector, span: Span, sources: Sequence[Source] = FLOATS) -> Series | None:
        """None if no table can have any."""
        sources = [source for source in sources if getattr(self._config, source.table)]
        places = {
            source: Place(source.table, (*named, *_services(selector)))
            for source in sources
            if (named := _named(selector, source)) is not None
        }
        chosen = self._chosen(places, span)
        parts = [self._stored(selector, source, place, span) for source, place in chosen.items()]
        if selector.name == TARGET_INFO and not any(source.details for source in sources):
            parts += (self._targets(selector, table, span) for table in dict.fromkeys(each.table for each in sources))
        if not parts:
            return None
        deltas = any(source.delta == DELTA for source in chosen)
        return Series(self._merged(selector, union(parts), sources[0].arrays(span), deltas=deltas), selector.name)

    def _chosen(self, places: Mapping[Source, Place], span: Span) -> Mapping[Source, Place]:
        """One is kept even if it is empty, so that the rest of the query is the same."""
        if len(places) < 2 or self._found is None:
            return places
        for place in places.values():
            known = self._asked.get(place, span)
            self._asked[place] = Span(min(known.after, span.after), max(known.until, span.until), with_markers=True)
        found = {source: place for source, place in places.items() if place in self._found}
        return found or dict(islice(places.items(), 1))

    def _table(self, field: str) -> str:
        name, database = getattr(self._config, field), self._config.database
        return qualified(database, name) if database else identifier(name)

    def _resource(self) -> dict[str, str]:
        instance = _of_resource("service.instance.id")
        promoted = ", ".join(map(_of_resource, self._promoted.values()))
        return {
            "service": "ServiceName",
            "namespace": _of_resource("service.namespace"),
            "instance": instance,
            **({"promoted": f"[{promoted}]"} if promoted else {}),
            "anonymous": f"if({instance} = '', {_RESOURCE_HASH}, 0)",
        }

    def _stored(self, selector: Selector, source: Source, place: Place, span: Span) -> str:
        conditions = [*place.conditions, *span.conditions, *self._narrowing(selector, source)]
        keys = {"delta": f"toUInt8({source.delta})", **self._resource()}
        if selector.name is None:
            keys |= {"stored": "MetricName", "unit": "MetricUnit", "ending": source.ending}
        # A Map is slow to group by, and to take with `any`. Prometheus too tells groups apart by a hash of 64 bits.
        group_by = [*keys, "cityHash64(Attributes)"]
        common = keys | {"attributes": f"CAST(groupArray(1)(Attributes)[1], '{LABELS_TYPE}')"}
        suffix = {"suffix": literal(source.suffix)} if selector.name is None else {}
        table, arrays = self._table(source.table), source.arrays(span)
        if source.label is None:
            rest = suffix | {"bound_label": "''", "bound": "''"} | arrays
            return select(common | rest, table=table, where=conditions, group_by=group_by)
        rest = {"bounds": source.bounds} | arrays
        grouped = select(common | rest, table=table, where=conditions, group_by=[*group_by, "bounds"])
        rest = suffix | {
            "bound_label": literal(source.label),
            "bound": "if(_bound = inf, '+Inf', toString(_bound))",
            **{name: f"s.{name}" for name in arrays},
            "points": "_each",
        }
        return select(
            {name: name for name in common} | rest, grouped, unnest={"_bound": "s.bounds", "_each": "s.points"}
        )

    def _targets(self, selector: Selector, table: str, span: Span) -> str:
        """`target_info` is 1 whenever a resource sends anything, and has the resource's other attributes as labels."""
        keys = {"delta": "toUInt8(0)", **self._resource()}
        keys["attributes"] = f"CAST(mapFilter((k, v) -> k NOT IN {_IDENTIFYING}, ResourceAttributes), '{LABELS_TYPE}')"
        samples = {
            "times": f"groupUniqArray({TIME})",
            "points": "arrayWithConstant(length(times), 1.0)",
            **({"markers": "arrayWithConstant(length(times), toUInt8(0))"} if span.with_markers else {}),
        }
        return select(
            keys | {"bound_label": "''", "bound": "''"} | samples,
            table=self._table(table),
            where=[*replace(span, with_markers=False).conditions, *_services(selector)],
            group_by=["ServiceName", "ResourceAttributes"],
            having=["notEmpty(attributes)"],
        )

    def _narrowing(self, selector: Selector, source: Source) -> Iterator[str]:
        """Conditions on stored rows that the selector implies."""
        if selector.instances is not None:
            # With no id, an attribute may be the instance.
            listed = ", ".join(map(literal, sorted({"", *selector.instances})))
            yield f"{_of_resource('service.instance.id')} IN ({listed})"
        for matcher in selector.matchers:
            name, value = matcher.label, matcher.value
            from_resource = name == "instance" or name in self._promoted
            # Nearly every row has a label that a rule only asks to be there.
            if name in (NAME, "job", source.label) or matcher == Matcher(name, "", negated=True):
                continue
            if "_" not in name and not from_resource:
                yield accepted(matcher, f"Attributes[{literal(name)}]")
            elif matcher.is_equality and value and ";" not in value:
                maps = ["Attributes", "ResourceAttributes"] if from_resource else ["Attributes"]
                yield " OR ".join(f"has(mapValues({each}), {literal(value)})" for each in maps)

    def _merged(self, selector: Selector, parts: str, arrays: Collection[str], *, deltas: bool) -> str:
        define, name = {}, literal(selector.name or "")
        if selector.name is None:
            translated = names.translated_metric("s.stored", "s.unit", "s.ending")
            define = {"_stored": "concat(s.stored, s.suffix)", "_translated": f"concat({translated}, s.suffix)"}
            name = _name(selector)
        kept = {column: f"s.{column}" for column in ("delta", "anonymous", "bound_label", "bound", *arrays)}
        span = {"first": "arrayMin(s.times)", "last": "arrayMax(s.times)"}
        # A SELECT of its own, because ClickHouse plans an alias again at each use.
        named = select({"name": name, "labels": self._labels()} | kept | span, parts, define=define)
        overlap = "sum(s.last - s.first) > max(s.last) - min(s.first)"
        # An insert that was retried leaves its rows twice. Deltas that differ are no copies, even at one instant.
        distinct = f"p -> if(max(s.delta), {_ORDER}, toUInt128(p.1))" if deltas else "p -> p.1"
        samples = f"arrayZip({', '.join(f'groupArrayArray(s.{array})' for array in arrays)})"
        columns = {
            "name": "s.name" if selector.name is None else name,
            "labels": "s.labels",
            "delta": "max(s.delta)",
            "samples": f"arrayCompact({distinct}, arraySort(p -> {_ORDER}, {samples}))",
        }
        check = fail_if(f"_wanted AND min(s.anonymous) != max(s.anonymous) AND {overlap}", _MERGED)
        # As an aggregate. ClickHouse would copy a WHERE, with all the work on labels, into the query of each table.
        define = {"_wanted": f"max(least(1, {', '.join(map(_accepted, selector.matchers))}))"}
        return select(columns, named, define=define, group_by=["name", "labels"], having=["_wanted", check])

    def _labels(self) -> str:
        """The resource's identity wins over a point's attributes, and those over the resource's."""
        labels = names.translated_labels("s.attributes")
        if self._promoted:
            promoted = {name: f"s.promoted[{index}]" for index, name in enumerate(self._promoted, 1)}
            labels = f"mapUpdate({not_empty(promoted)}, {labels})"
        job = "if(empty(s.namespace) OR empty(s.service), s.service, concat(s.namespace, '/', s.service))"
        own = f"CAST(map('job', {job}, 'instance', s.instance, s.bound_label, s.bound), '{LABELS_TYPE}')"
        return f"mapSort(mapUpdate({labels}, mapFilter((k, v) -> v != '', {own})))"


def _of_resource(key: str) -> str:
    """Quicker than indexing the Map, because `indexOf` compares LowCardinality keys by their numbers."""
    return f"mapValues(ResourceAttributes)[indexOf(mapKeys(ResourceAttributes), {literal(key)})]"


def _services(selector: Selector) -> Iterator[str]:
    """Conditions on `ServiceName`, which the tables are sorted by first."""
    for matcher in selector.matchers:
        jobs = patterns.alternatives(matcher.value) if matcher.regex else [matcher.value]
        if matcher.label == "job" and jobs and not matcher.negated:
            # With no service, an attribute may be the job.
            services = {job.split("/", cut)[-1] for job in ("", *jobs) for cut in range(job.count("/") + 1)}
            yield f"ServiceName IN ({', '.join(map(literal, sorted(services)))})"


def _named(selector: Selector, source: Source) -> list[str] | None:
    """Conditions on `MetricName`. None if no name with the source's suffix is wanted."""
    wanted = [each for each in selector.matchers if each.label == NAME and not each.negated]
    for matcher in sorted(wanted, key=lambda each: each.regex):
        if listed := patterns.alternatives(matcher.value) if matcher.regex else [matcher.value]:
            stems = (name.removesuffix(source.suffix) for name in listed if name.endswith(source.suffix))
            each = [names.stored_as(stem, source.ending) for stem in stems]
            if len(each) < 2:
                return each[0] if each else None
            return [" OR ".join(f"({') AND ('.join(conditions)})" for conditions in each)]
    return [condition for each in wanted for condition in names.stored_with_prefix(patterns.prefix(each.value))]


def _name(selector: Selector) -> str:
    """Whichever of a series' two names is asked for. If both are, one that Prometheus would have stored is kept."""
    wanted = [each for each in selector.matchers if each.label == NAME and not each.negated]
    stored, translated = (
        " AND ".join(accepted(each, text) for each in wanted) or "1" for text in ("_stored", "_translated")
    )
    return f"if({stored} AND (match(_stored, '^[a-zA-Z0-9_:]+$') OR NOT ({translated})), _stored, _translated)"


def _accepted(matcher: Matcher) -> str:
    return has_label(matcher, is_bound=f"s.bound_label = {literal(matcher.label)}")
