"""The destinations of notifications, as Apprise's URLs."""

USER = "{user}"


def parse_destination(url: str) -> str:
    """Raises ValueError, without the URL, which may hold a secret."""
    from apprise import Apprise

    if not Apprise.instantiate(url.strip().replace(USER, "someone")):
        raise ValueError("Apprise does not take this URL; an example is json://HOST/PATH")
    return url.strip()
