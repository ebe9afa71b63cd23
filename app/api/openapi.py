"""Prints the OpenAPI document: `make openapi` stores it, and CI fails when the stored one has drifted."""

import json

from app.api.factory import describe_app


def document() -> str:
    return json.dumps(describe_app().openapi(), indent=2)


if __name__ == "__main__":
    print(document())
