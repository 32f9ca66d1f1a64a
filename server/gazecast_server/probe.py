"""A container's health check, which needs neither the server's certificates nor a token."""

import os
import urllib.request

if __name__ == "__main__":
    port = os.environ["GAZECAST_METRICS"].rpartition(":")[2]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=5) as page:
        raise SystemExit(b"\ngazecast_serving 1" not in page.read())
