import json
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen


def connect(url, token, in_flight=16):
    """A policy that sends each observation to a server, with up to `in_flight` requests under way together."""

    def ask(prompt, seed):
        body = json.dumps({"prompt": prompt, "seed": seed}).encode()
        with urlopen(Request(url, body, {"Authorization": f"Bearer {token}"}), timeout=60) as response:
            return json.load(response)["text"]

    def policy(prompts, seeds):
        with ThreadPoolExecutor(in_flight) as pool:
            return list(pool.map(ask, prompts.tolist(), seeds.tolist()))

    return policy
