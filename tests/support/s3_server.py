"""An S3 server on loopback, and settings under which a client can reach nothing else.

With no endpoint a client turns to Amazon, and with no keys to a metadata address. So a test never
just deletes the AWS variables: it replaces them with `environment`.
"""

import logging
import os
import threading
import urllib.request
from contextlib import contextmanager

KEY, SECRET = "AKIATESTKEYID1234567", "a-secret-that-must-never-be-shown"
NOWHERE = "http://127.0.0.1:9"


def environment(endpoint, *, keys=True):
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
    }
    return variables | ({"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET} if keys else {})


def point_at(monkeypatch, endpoint, *, keys=True):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in environment(endpoint, keys=keys).items():
        monkeypatch.setenv(name, value)


@contextmanager
def moto_server(intercept=None):
    """Gives the endpoint of moto's server, which has a bucket named `bucket`.

    `intercept(request, answer)` stands in front of it, and returns a response. `answer()` gives moto's.
    """
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto, intercepting = DomainDispatcherApplication(create_backend_app), False

    def application(environ, start_response):
        if not intercepting:
            return moto(environ, start_response)
        response = intercept(Request(environ), lambda: Response.from_app(moto, environ, buffered=True))
        return response(environ, start_response)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    try:
        signed = {"Authorization": f"AWS4-HMAC-SHA256 Credential={KEY}/20260101/us-east-1/s3/aws4_request"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{endpoint}/bucket", method="PUT", headers=signed)).close()
        intercepting = intercept is not None
        yield endpoint
    finally:
        server.shutdown()
        server.server_close()
