"""Signed URLs. A signature lets its holder fetch a file for a while, and is no part of the file's name."""

import re

# By the parameter that shows a kind of signature: all the parameters that belong to it.
_SIGNATURES = {
    "x-amz-signature": r"x-amz-.*|x-id",
    "x-goog-signature": r"x-goog-.*",
    "x-oss-signature": r"x-oss-(signature.*|credential|date|expires|additional-headers|security-token)",
    "q-signature": r"q-.*|x-cos-security-token",
    # The older S3, Cloud Storage and OSS; CloudFront; Cloud CDN.
    "signature": r"signature|expires|policy|key-pair-id|keyname|urlprefix|(aws|oss)accesskeyid|"
    r"googleaccessid|(x-amz-)?security-token",
    # Azure.
    "sig": r"sig|s[vetprsi]|spr|sip|srt|sdd|ses|sk(oid|tid|t|e|s|v)|saoid|suoid|scid|exp|expires",
}
# Supabase and Firebase. Elsewhere a `token` may be what names the image.
_WITH_TOKENS = re.compile(r"/storage/v1/(object|render/image)/sign/|/v0/b/[^/]+/o/")


def unsigned(uri: str) -> str:
    """A URL without its signature. Anything else stays as it is."""
    if "?" not in uri or uri[:4].lower() != "http":
        return uri
    url, mark, fragment = uri.partition("#")
    address, _, query = url.partition("?")
    parameters = [(pair.partition("=")[0].lower(), pair) for pair in query.split("&")]
    signing = [_SIGNATURES[name] for name, _ in parameters if name in _SIGNATURES]
    if _WITH_TOKENS.search(address):
        signing.append("token")
    if not signing:
        return uri
    rest = "&".join(pair for name, pair in parameters if not re.fullmatch("|".join(signing), name))
    return (f"{address}?{rest}" if rest else address) + mark + fragment
