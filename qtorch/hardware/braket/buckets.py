"""Where Braket can write results. A task that is sent anywhere else is paid for and lost."""

import re

#: Braket's service role reaches a bucket whose name starts like this, or which has this tag.
PREFIX, TAG = "amazon-braket-", {"Key": "AmazonBraket", "Value": "true"}
_BUCKET = re.compile(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_BAD_KEY = re.compile(r'[^ -}]|[{}\[\]<>\\|^`%#"]|(^|/)\.\.?(/|$)')
# An S3 key has at most 1,024 characters. The rest are left for the token, task id and file name.
_LONGEST_KEY = 900


def split_folder(name: str, given: object) -> tuple[str, str]:
    """The bucket and key prefix of `s3://bucket/folder`, which the setting `name` gave.

    Examples:
        >>> split_folder("s3_folder", "s3://amazon-braket-mine/runs/")
        ('amazon-braket-mine', 'runs')
    """
    parts = re.fullmatch(r"s3://([^/]+)(.*)", given, re.DOTALL) if isinstance(given, str) else None
    if parts is None or not _BUCKET.fullmatch(parts[1]):
        raise ValueError(
            f"{name}={given!r} must look like 's3://BUCKET/FOLDER', where BUCKET has 3 to 63 "
            "lower-case letters, digits, dots and hyphens."
        )
    prefix = parts[2].strip("/") or "tasks"
    if _BAD_KEY.search(prefix) or len(prefix) > _LONGEST_KEY:
        raise ValueError(
            f"{name}={given!r} has a folder that Braket refuses. Use up to {_LONGEST_KEY} ASCII "
            'characters, none of { } [ ] < > \\ | ^ ~ ` % # ", and no folder named . or ..'
        )
    return parts[1], prefix
