"""How people look through a workflow's alerts: the worst first, and by words."""

from collections.abc import Iterable, Mapping

from noemata.alerts.events import Event, as_text
from noemata.config.severity import Ranking
from noemata.evaluation.measures import Measures


def worst_first(alerts: Iterable[Event], measures: Measures, ranking: Ranking) -> list[Event]:
    """By severity, then by how far past its bound it is, then the newest."""

    def order(alert: Event) -> tuple[object, ...]:
        badness = measures.of(alert).badness(alert.value)
        return -ranking.rank(alert.severity), -badness, -(alert.since or alert.time), repr(alert.group)

    return sorted(alerts, key=order)


def latest_first(events: Iterable[Event], measures: Measures, ranking: Ranking) -> list[Event]:
    """In one window the worst is first, and resolutions are last, since an alert may have taken the place of one."""
    return sorted(worst_first(events, measures, ranking), key=lambda event: (-event.time, event.kind == "resolved"))


def searched_text(event: Event) -> str:
    """Its severity, summary, group and labels, in no case."""
    words = f"{event.severity}\n{event.summary or ''}".casefold()
    return "\n".join([words, searched_pairs(event.group), searched_pairs(event.all_labels)])


def searched_pairs(pairs: Mapping[str, object]) -> str:
    return "\n".join(f"{name}={as_text(value)}" for name, value in pairs.items()).casefold()
