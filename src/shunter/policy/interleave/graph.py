"""The affinity graph, which joins jobs to the shared links that they cross."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

Link = frozenset[int]
"""The jobs that cross it."""


def merge(links: Iterable[Link]) -> list[Link]:
    """Drops each link whose jobs all meet on another: it never carries more than that one."""
    kept: list[Link] = []
    crossed: dict[int, list[Link]] = defaultdict(list)
    # Sorted twice, so that the order depends on neither the caller nor the hashes.
    for link in sorted(sorted(set(links), key=sorted), key=len, reverse=True):
        if link and not any(map(link.issubset, crossed[min(link)])):
            kept.append(link)
            for job in link:
                crossed[job].append(link)
    return kept


def shared(links: Iterable[Link], jobs: Link) -> list[Link]:
    """The merged links on which at least two of these jobs meet, without any other job."""
    return merge([among for link in links if len(among := link & jobs) > 1])


def components(links: Iterable[Link]) -> list[Link]:
    """The sets of jobs that are connected."""
    found: list[Link] = []
    for link in links:
        apart = []
        for each in found:
            if each.isdisjoint(link):
                apart.append(each)
            else:
                link = each if link <= each else link | each
        found = [*apart, link]
    return found


def links_by_job(links: Iterable[Link]) -> dict[int, list[Link]]:
    crossed = defaultdict(list)
    for link in links:
        for job in link:
            crossed[job].append(link)
    return crossed


def has_loop(links: Sequence[Link]) -> bool:
    """A forest has as many edges as vertices, less one for each tree."""
    trees = components(links)
    return sum(map(len, links)) > len(links) + sum(map(len, trees)) - len(trees)
