"""Redaction of URLs: it masks the login, the query, the fragment and any path segment that contains `=`.

Cameras put passwords in all four, under any parameter name, so the rule lists no names.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

MASK = "***"

# A scheme with its separator. `Path` reduces "://" to ":/", and the known schemes may be mistyped further.
_SCHEME = r"(?:[a-z][a-z0-9+.-]{1,30}:[/\\]{1,2}|(?:https?|rt[sm]ps?)(?:[:;]?//|:)|://)"
_HOST = r"(?:\[[0-9a-f:.]+(?:%\w+)?\]|[\w.-]*)"
_IP_ADDRESS = r"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|\[.*\]|localhost)"
_PORT = r"(?::[0-9]{1,5})?"
_MEDIA_SUFFIX = r"\.(?:avi|avif|bmp|gif|hei[cf]|jpe?g|m3u8|m4v|mkv|mov|mp4|png|tiff?|ts|webm|webp)"
_MAX_PORT = 65535
_EVIDENT_HOST = rf"(?:{_IP_ADDRESS}{_PORT}|[\w.-]+:[0-9]+|[\w.-]+\.(?:local|lan|com|net|org){_PORT})"

# The start of a URL that lacks its scheme.
_SCHEMELESS_URL = re.compile(
    r"(?![a-z]:[/\\])[a-z_][\w.-]*:(?![0-9]+:)\S*@"  # a login, but not a drive or a line number
    r"|[^?\s]*\?[^=\s]*="  # a query
    r"|[^=\s]*=[^&\s]*&[^=\s]*="  # parameters in the path
    rf"|{_EVIDENT_HOST}(?:/\S*=|(?:/\S*)?[?#])",
    re.IGNORECASE,
)
# A login that follows a directory.
_LOGIN_IN_PATH = re.compile(r"(?<=[/\\])[a-z_][\w.-]*:(?![0-9]+:)[^/\\]*@", re.IGNORECASE)
# A word of a message. If it has a colon after the scheme and no "@", its password may contain spaces.
_WORD = re.compile(r"\S+")
_LOGIN_START = re.compile(r"://[^\s/:@]+:(?![0-9]+(?:\W|$))[^\s@]*$")
_LOGIN_END = re.compile(r"(?: +[^\s@]+){0,8}? +[^\s@]*@\S*")
_PUNCTUATED_WORD = re.compile(r"""((?:--[\w-]+=)?['"(<]*)(.*?)(['")>]?[:,;]?)""", re.DOTALL)

_DIGEST_BYTES = 4
_DIGEST_SUFFIX = re.compile(rf"#[0-9a-f]{{{2 * _DIGEST_BYTES}}}\Z")
_SCRYPT_COST = 2**14  # 16 MiB of memory for each guess


class UrlParts(NamedTuple):
    """The parts of a URL, as typed. Each keeps its delimiters, so they concatenate to the URL."""

    scheme: str  # such as "rtsp://"
    login: str  # such as "admin:secret@"
    address: str  # the host and the port
    path: str
    tail: str  # the query and the fragment

    @property
    def without_login(self) -> str:
        return self.scheme + self.address + self.path + self.tail

    @property
    def is_ambiguous(self) -> bool:
        """Whether `address` may be the start of a login whose password has a raw "#", "/" or "?"."""
        address = re.fullmatch(rf"({_HOST})(?::([0-9]{{1,5}}))?", self.address, re.IGNORECASE)
        if not address or int(address[2] or 0) > _MAX_PORT:
            return True
        if not self.address and _LOGIN_IN_PATH.search(self.path):  # after one slash too many
            return True
        before_at, at, after_at = (self.path + self.tail).rpartition("@")
        if not at:
            return False
        if re.match(r"[^=]*#", before_at):
            return True
        if ":" not in self.login + self.address or re.fullmatch(_IP_ADDRESS, address[1]):
            return False
        has_at_in_path = any("@" in segment and "=" not in segment for segment in self.path.split("/"))
        if address[2] and has_at_in_path and not self.scheme.lower().startswith("http"):
            return True  # A stream's path is not a file name, so "NAME:DIGITS/...@" is likely a login.
        # Only appearance separates nas:8000/dog@2x.jpg from admin:8000/dog@camera.local.
        next_segment = re.split(r"[/?#]", after_at)[0]
        if re.fullmatch(rf"{_IP_ADDRESS}{_PORT}|{_HOST}:[0-9]+", next_segment):
            return True
        is_file_name = re.search(rf"{_MEDIA_SUFFIX}\Z", next_segment, re.IGNORECASE)
        is_parameter_value = "=" in before_at
        return not (is_file_name or is_parameter_value or "." in address[1] or before_at.endswith("/"))


def split_url(url: str) -> UrlParts:
    """Split `url` as RFC 3986 does. Unlike `urllib.parse.urlsplit`, accept any text and drop no character."""
    scheme = re.match(rf"(?:{_SCHEME})?", url, re.IGNORECASE)
    assert scheme
    parts = re.fullmatch(r"([^/?#]*@|)([^/?#]*)([^?#]*)(.*)", url[scheme.end() :], re.DOTALL)
    assert parts
    return UrlParts(scheme[0], *parts.groups())


def redact_url(text: str) -> str:
    """Return `text`, which is one URL or one path, without secrets. An ordinary path is unchanged."""
    scheme = re.search(_SCHEME, text, re.IGNORECASE)
    if scheme and scheme.start() == 0:
        return _redact_parts(split_url(text))
    is_schemeless_url = _SCHEMELESS_URL.match(text.strip().replace(" ", "+"))
    if scheme:  # after a prefix, such as the directory to which the URL was joined
        prefix = text[: scheme.start()]
        text = prefix + _redact_parts(split_url(text[scheme.start() :]))
        if not re.search("[?#=:@]", prefix[len("C:") :]):
            return text
    if is_schemeless_url:
        return _redact_parts(split_url(text))
    return text if scheme else _LOGIN_IN_PATH.sub(f"{MASK}@", text)


def redact_urls(text: str, arguments: Iterable[str] = ()) -> str:
    """Return `text` with every URL in it redacted.

    A URL in a message ends at a space. Those that may contain one must be listed in `arguments`.
    """
    for argument in sorted(arguments, key=len, reverse=True):
        value = re.sub(r"\A--[\w-]+=", "", argument)
        redacted_value = redact_url(value)
        text = text.replace(value, redacted_value).replace(repr(value)[1:-1], redacted_value)
    pieces = []
    position = 0
    while word := _WORD.search(text, position):
        end = word.end()
        if _LOGIN_START.search(word[0]) and (login_end := _LOGIN_END.match(text, end)):
            end = login_end.end()
        pieces += [text[position : word.start()], _redact_word(text[word.start() : end])]
        position = end
    return "".join(pieces) + text[position:]


def make_url_name(url: str) -> str:
    """Return the name of the source at `url`, which does not depend on its login.

    If anything else is redacted, "#" and a digest follow, so that `?channel=1` and `?channel=2` differ.
    The digest may cover a password, so it is short and slow to compute.
    """
    parts = split_url(url)
    name = _redact_parts(parts._replace(login=""), keep_digest=False)
    if name == parts.without_login and MASK not in name:
        return name
    digest = hashlib.scrypt(
        parts.without_login.encode(errors="surrogatepass"),
        salt=b"yolo3 source name",
        n=_SCRYPT_COST,
        r=8,
        p=1,
        dklen=_DIGEST_BYTES,
    )
    return f"{name}#{digest.hex()}"


def _redact_word(word: str) -> str:
    if not re.search(r"[@?=#]|:[/\\]", word):
        return word
    punctuated = _PUNCTUATED_WORD.fullmatch(word)
    assert punctuated
    opening, body, closing = punctuated.groups()
    return opening + redact_url(body) + closing


def _redact_parts(parts: UrlParts, keep_digest: bool = True) -> str:
    """Return the redacted URL of `parts`. With `keep_digest`, a name from `make_url_name` is unchanged."""
    if parts.is_ambiguous:
        return parts.scheme + MASK
    digest = ""
    if keep_digest and MASK in parts.path + parts.tail and (suffix := _DIGEST_SUFFIX.search(parts.tail)):
        digest = suffix[0]
    tail = parts.tail.removesuffix(digest)
    segments = [MASK if re.search("=|%3[dD]", segment) else segment for segment in parts.path.split("/")]
    login = parts.login and f"{MASK}@"
    return parts.scheme + login + parts.address + "/".join(segments) + (tail and tail[0] + MASK) + digest
