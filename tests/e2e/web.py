"""Requests to a node's HTTP port. Each response is also checked against the OpenAPI file."""

import http.client
import json
import re
from urllib.parse import quote, urlencode

from harness import PATIENCE_S, ROOT

OPENAPI = json.loads((ROOT / "node/console/openapi.json").read_text())
TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def with_http(node):
    return ["--http", node.reserve("http").address]


def segment(name):
    return quote(name, safe="")


def resolve(part):
    if "$ref" not in part:
        return part
    _, _, kind, name = part["$ref"].split("/")
    return OPENAPI["components"][kind][name]


def check_value(value, schema):
    schema = resolve(schema)
    assert type(value) is TYPES[schema["type"]], (value, schema)
    assert value in schema.get("enum", [value])
    if schema.get("items"):
        for item in value:
            check_value(item, schema["items"])
    if "properties" in schema:
        assert set(schema.get("required", [])) <= set(value) <= set(schema["properties"])
        for name, member in value.items():
            check_value(member, schema["properties"][name])


def check_response(method, path, response):
    for template, operations in OPENAPI["paths"].items():
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path) and method in operations:
            responses = operations[method]["responses"]
            described = responses[str(response.status) if response.status < 300 else "default"]
            schema = resolve(described).get("content", {}).get("application/json")
            if schema:
                check_value(response.json, schema["schema"])


class Web:
    def __init__(self, node, headers=None):
        self.port = node.reserve("http").number
        self.url = f"http://127.0.0.1:{self.port}"
        self.headers = headers or {}

    def call(self, method, path, body=None, status=None, headers=None, **query):
        """The response, with `raw` and `json`. Without `status`, any success is expected."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        target = f"{path}?{urlencode(query)}" if query else path
        connection.request(method, target, body, {**self.headers, **(headers or {})})
        response = connection.getresponse()
        response.raw = response.read()
        connection.close()
        is_json = response.getheader("Content-Type") == "application/json" and response.raw
        response.json = json.loads(response.raw) if is_json else None
        expected = status if isinstance(status, (tuple, range)) else [status]
        assert response.status in (expected if status else range(200, 300)), response.raw
        check_response(method.lower(), path, response)
        return response

    def get(self, path, **options):
        return self.call("GET", path, **options).json

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options).json

    def items(self, path, **query):
        page = self.get(path, **query)
        while "cursor" in page:
            yield from page["items"]
            page = self.get(path, **{**query, "cursor": page["cursor"]})
        yield from page["items"]

    def send(self, queue, body, **options):
        return self.post(f"/v1/queues/{segment(queue)}/messages", body, **options)

    def receive(self, queue, **options):
        return self.post(f"/v1/queues/{segment(queue)}/receive", **options)

    def settle(self, message, how, **options):
        return self.post(f"/v1/receipts/{message['receipt']}/{how}", **options)

    def queue(self, name):
        return self.get(f"/v1/queues/{segment(name)}")

    def policy(self, pattern, settings, **options):
        return self.call("PATCH", f"/v1/policies/{segment(pattern)}", json.dumps(settings),
                         **options).json
