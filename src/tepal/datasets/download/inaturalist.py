"""iNaturalist's hosts: their download limits, and the photo sizes that they serve."""

import re

from platformdirs import user_state_path

from tepal.datasets.download.quota import UsageQuota

# Bytes by window length in minutes. iNaturalist may permanently block a client that exceeds 5 GB
# in an hour or 24 GB in a day. The margin covers downloads in progress and the user's browser.
MEDIA_LIMITS = {60: 4.5e9, 24 * 60: 22e9}
REQUEST_LIMITS = {24 * 60: 9500}  # of its API, which allows 10,000 a day

_S3_HOST_PATTERN = r"s3([.-][a-z0-9-]+)*\.amazonaws\.com"
_ORIGIN_PATTERN = re.compile(
    rf"https?://(([\w-]+\.)*inaturalist\.org|inaturalist-open-data\.{_S3_HOST_PATTERN}"
    rf"|{_S3_HOST_PATTERN}/(inaturalist-open-data|static\.inaturalist\.org))\.?(:\d+)?(?=/)",
    re.IGNORECASE,
)
_PHOTO_PATH_PATTERN = re.compile(r"/photos/\d+/(?P<size>original|large|small|thumb|square)\b")


def is_inaturalist_url(url: str) -> bool:
    """Return whether `url` is on one of iNaturalist's hosts or in its open-data bucket."""
    return bool(_ORIGIN_PATTERN.match(url))


def get_medium_url(url: str) -> str:
    """Return the URL of an iNaturalist photo's 500-pixel size. Any other `url` is unchanged."""
    origin = _ORIGIN_PATTERN.match(url)
    if not origin or not (path := _PHOTO_PATH_PATTERN.match(url, origin.end())):
        return url
    return f"{url[: path.start('size')]}medium{url[path.end('size') :]}"


def create_media_quota() -> UsageQuota:
    """Return the quota. Its file is outside the cache, which users delete or set per project."""
    path = user_state_path("tepal", False) / "inaturalist-usage.sqlite"
    return UsageQuota("iNaturalist", path, MEDIA_LIMITS)


def create_request_quota() -> UsageQuota:
    path = user_state_path("tepal", False) / "inaturalist-requests.sqlite"
    return UsageQuota("iNaturalist", path, REQUEST_LIMITS)
