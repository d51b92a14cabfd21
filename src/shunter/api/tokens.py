"""Users' tokens for TCP. Only their hashes are kept."""

import hashlib
import hmac
import os
import secrets
import threading
import time
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shunter.model.errors import InputError

MAX_TOKENS_A_USER = 32
PASS_LIFETIME_S = 7 * 86400


class Token(BaseModel):
    """What is known of a token, without its secret."""

    id: str
    uid: int
    user: str
    label: str
    created_s: float
    expires_s: float | None

    @property
    def has_expired(self) -> bool:
        return self.expires_s is not None and self.expires_s <= time.time()


class NewToken(Token):
    """A token that has just been made."""

    token: str
    """The secret, which is never shown again."""


class _File(BaseModel):
    """The content of tokens.json."""

    version: int = 1
    by_sha256: dict[str, Token] = {}


class Tokens:
    """The valid tokens, kept in the service's folder."""

    def __init__(self, state: Path) -> None:
        self._path = state / "tokens.json"
        self._writing = threading.Lock()
        self._by_hash: dict[str, Token] = {}
        if self._path.exists():
            try:
                self._by_hash = _File.model_validate_json(self._path.read_bytes()).by_sha256
            except ValidationError:
                cause = "the file is damaged; removing it revokes every token"
                raise InputError(cause, self._path) from None

    def find(self, secret: str) -> Token | None:
        token = self._by_hash.get(_hash(secret))
        return token if token and not token.has_expired else None

    def pass_for(self, secret: str) -> str | None:
        """What a browser keeps in the token's place. It ends with the token, and is not stored."""
        if not (token := self.find(secret)):
            return None
        return _signed(f"{token.id}.{int(time.time()) + PASS_LIFETIME_S}", _hash(secret))

    def find_by_pass(self, text: str) -> Token | None:
        claim = text.rpartition(".")[0]
        token_id, _, end_s = claim.partition(".")
        for key, token in self._by_hash.items():
            if token.id == token_id and hmac.compare_digest(
                text.encode(), _signed(claim, key).encode()
            ):
                return token if time.time() < int(end_s) and not token.has_expired else None
        return None

    def valid(self) -> list[Token]:
        return [token for token in self._by_hash.values() if not token.has_expired]

    def create(self, uid: int, user: str, label: str, lifetime_s: float | None) -> NewToken:
        secret = f"shunter_{secrets.token_urlsafe(32)}"
        now_s = time.time()
        token = Token(
            id=secrets.token_hex(6),
            uid=uid,
            user=user,
            label=label,
            created_s=now_s,
            expires_s=now_s + lifetime_s if lifetime_s else None,
        )
        with self._writing:
            if sum(other.uid == uid for other in self.valid()) >= MAX_TOKENS_A_USER:
                raise InputError(f"a user is limited to {MAX_TOKENS_A_USER} tokens; revoke one")
            self._save(self._by_hash | {_hash(secret): token})
        return NewToken(**token.model_dump(), token=secret)

    def revoke(self, token: Token) -> None:
        with self._writing:
            self._save({key: other for key, other in self._by_hash.items() if other != token})

    def _save(self, by_hash: dict[str, Token]) -> None:
        kept = {key: token for key, token in by_hash.items() if not token.has_expired}
        draft = self._path.with_suffix(".new")
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_File(by_sha256=kept).model_dump_json())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        # A revoked token must not return after a power cut.
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        self._by_hash = kept


def _signed(claim: str, key: str) -> str:
    return f"{claim}.{hmac.new(key.encode(), claim.encode(), 'sha256').hexdigest()}"


def _hash(secret: str) -> str:
    """A secret is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
