"""The certificate authorities that a download trusts, and the advice when TLS fails.

requests reads REQUESTS_CA_BUNDLE, while curl and enroot read SSL_CERT_FILE and SSL_CERT_DIR. A site
may set either kind, so the authorities from both are trusted, and so are the system's.
"""

from __future__ import annotations

import os
import ssl
from contextlib import suppress

_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# The system's store on Debian, Red Hat, SUSE and Alpine. Python's own default is not enough, and
# neither is truststore, which goes by that: a Python from conda has a store of its own.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# OpenSSL's codes for a certificate that is refused whoever has signed it.
_OUT_OF_DATE = (9, 10)
_FOR_ANOTHER_HOST = (62, 64)


def load_authorities(context: ssl.SSLContext, bundle: str) -> None:
    """Trusts `bundle`, and the system's and the site's authorities. A bad path is skipped."""
    # As in curl. The strict rules of Python 3.13 refuse what a plain `openssl req -x509` makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    system_bundle = next(filter(os.path.isfile, _SYSTEM_BUNDLES), "")
    places = [bundle, system_bundle, "/etc/ssl/certs", os.environ.get("SSL_CERT_FILE", "")]
    places += os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)
    for place in dict.fromkeys(filter(None, places)):  # several often name one large file
        with suppress(OSError):
            _load_into(context, place)


def _load_into(context: ssl.SSLContext, place: str) -> None:
    """Trusts the certificates in a file or a folder. Raises OSError if there is neither."""
    if os.path.isdir(place):
        context.load_verify_locations(capath=place)
    else:
        context.load_verify_locations(cafile=place)


def explain_tls_failure(error: ssl.SSLError) -> tuple[str, str]:
    """The reason and the remedy for a handshake that failed."""
    if not isinstance(error, ssl.SSLCertVerificationError):
        remedy = _unusable_setting() or "check that the server, and any proxy, speaks https there"
        return f"TLS failed ({error.reason or 'no reason is given'})", remedy

    reason = f"the certificate is not trusted ({error.verify_message.rstrip('.')})"
    if error.verify_code in _OUT_OF_DATE:
        return reason, "check this machine's clock, or have the certificate renewed"
    if error.verify_code in _FOR_ANOTHER_HOST:
        return reason, "call the server by a name that its certificate has"
    remedy = "point SSL_CERT_FILE at a PEM file with the certificate of your site's authority"
    if os.environ.get("SSL_CERT_DIR"):
        remedy += ", or put that in SSL_CERT_DIR and run `openssl rehash` there"
    return reason, _unusable_setting() or remedy


def _unusable_setting() -> str | None:
    """The remedy for a variable that names no usable certificates, if there is one."""
    for variable in _FILE_VARIABLES:
        place = os.environ.get(variable)
        if not place:
            continue
        try:
            _load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), place)
        except ssl.SSLError:
            return f"correct {variable}: {place} holds no certificate in PEM form"
        except OSError as error:
            return f"correct {variable}: {place} cannot be read ({error.strerror})"
    return None
